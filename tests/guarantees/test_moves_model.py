"""The Lua moves against a model, with calls that are repeated or late: each job is always in exactly one place."""

from dataclasses import dataclass, field
from functools import partial
from random import Random

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from msgspec import Raw
from msgspec.structs import replace as struct_with

from forkfetch.protocol import moves, places, registry, schedules
from forkfetch.protocol.enqueue import EnqueueOptions, Expiry, PreparedJob, ScheduleTick, enqueue
from forkfetch.protocol.exchange import Exchange, Reply, Request, script_for
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.lanes import counts as lane_counts
from forkfetch.protocol.limits import JobNeeds, Limit, LimitPattern, Start, Version, Wait
from forkfetch.protocol.moves import Answer, Guard
from forkfetch.protocol.payloads import Lock, Payload, PayloadLimits, encode
from forkfetch.protocol.registry import Counts, Entry, PeerStatus
from forkfetch.protocol.sessions import Session
from forkfetch.protocol.working_lists import Held, ListReader
from forkfetch.redis import Connection, address
from tests.guarantees.model_lanes import Lanes

QUEUES = ("a", "a:b")
MASTERS = ("host:1:x", "host:1:y")
SETS = ("schedule", "retry", "dead")
LIMIT = Limit("one at a time", 1)
SCRIPT = script_for([JobNeeds("limited", [LimitPattern(LIMIT)])], PayloadLimits())
ENTRY = Entry(ttl=3600)
LANES = (None, "0:x", "0:y", "5:x", "-1:")
PAST, FUTURE = 1, 4e9

picks = st.integers(0, 1000)
new_jobs = st.tuples(st.sampled_from(["", "0", "1"]), picks, st.sampled_from([None, None, PAST, FUTURE]))


def pick(number, choices):
    return choices[number % len(choices)]


@dataclass(eq=False)
class Worker:
    session: Session
    fenced_in: bool = True
    # As Redis has them: the last exchange, the last one to fetch, and the reply.
    last: int = 0
    fetch_number: int | None = 0
    reply: Reply | None = None
    position: int = 0
    unanswered: object = None

    @property
    def place(self):
        return self.session.places[self.position]


@dataclass
class Model:
    """Lists are oldest first. A schedule is its version and its last tick."""

    queues: dict = field(default_factory=lambda: {queue: Lanes() for queue in QUEUES})
    schedules: dict = field(default_factory=dict)
    lists: dict = field(default_factory=dict)
    sets: dict = field(default_factory=lambda: {name: [] for name in SETS})
    waiting: Lanes = field(default_factory=lambda: Lanes(lambda entry: entry[2]))
    ended: list = field(default_factory=list)
    locks: dict = field(default_factory=dict)
    permit: str | None = None
    beating: set = field(default_factory=set)

    def container(self, place):
        return self.sets[place.kind] if place.kind in SETS else self.lists.setdefault(place.key, [])

    def give_back(self, place, text):
        self.container(place).remove(text)
        self.queues[place.queue].add(text, front=True, keeps_turn=True)

    def wake(self):
        for _, queue, text in self.waiting.take(int(self.permit is None)):
            self.queues[queue].add(text, front=True)

    def release(self, key):
        if self.permit == key:
            self.permit = None
            self.wake()

    def unlock(self, job):
        if job.lock and self.locks.get(job.lock.digest) == job.jid:
            del self.locks[job.lock.digest]

    def move(self, source, text, to, new, since=None):
        if text not in self.container(source):
            return Answer.GONE
        job = Payload(text)
        queue = source.queue or job.queue
        revived = job.lock and source.kind == "dead" and to == "back"
        if revived and self.locks.setdefault(job.lock.digest, job.jid) != job.jid:
            return Answer.LOCKED
        self.container(source).remove(text)
        if to == "waiting":
            has_company = self.waiting.has_lanes
            self.waiting.add((since, queue, new)).sort()
            if not has_company:
                self.wake()
        elif to in ("front", "back"):
            self.queues[queue].add(new, front=to == "front", keeps_turn=to == "front")
        else:
            self.sets.get(to, self.ended).append(new)
        if to in ("dead", "nowhere", "expired"):
            self.unlock(job)
        if to == "expired":
            self.wake()
        return Answer.MOVED


class Moves(RuleBasedStateMachine):
    """A call is a function that acts on both Redis and the model, so it can be kept and made again at any time."""

    def __init__(self, connection, lanes):
        super().__init__()
        self.lanes = lanes
        self.connection, self.keys, self.model = connection, connection.keys, Model()
        self.workers, self.calls, self.jids, self.counter = [], [], [], 0
        connection.call("FLUSHALL")
        connection.call("CONFIG", "SET", "maxmemory", 0)
        self.is_full = False
        for master in MASTERS:
            self.beat(master)
            self.open_session(master)
        self.calls.clear()

    def fresh(self):
        self.counter += 1
        return self.counter

    def send(self, call, late=False):
        self.calls.append(call)
        if not late:
            call()

    @precondition(lambda self: self.calls)
    @rule(which=picks)
    def deliver_a_recent_call_late_or_again(self, which):
        pick(which, self.calls[-6:])()

    @precondition(lambda self: self.calls)
    @rule(which=picks)
    def deliver_any_call_late_or_again(self, which):
        pick(which, self.calls)()

    @rule(full=st.booleans())
    def fill_memory_and_flush_scripts(self, full):
        self.is_full = full
        self.connection.call("CONFIG", "SET", "maxmemory", int(full))
        self.connection.call("SCRIPT", "FLUSH")

    @precondition(lambda self: not self.is_full)
    @rule(queue=st.sampled_from(QUEUES), jobs=st.lists(new_jobs, min_size=3, max_size=6))
    def enqueue(self, queue, jobs):
        for key, which_lane, start_by in jobs:
            jid, lock = f"jid{self.fresh()}", Lock(key * 32, "until_executed", "log") if key else None
            job = self.new_job(queue, jid, pick(which_lane, self.lanes), lock, start_by)
            [holder] = enqueue(self.connection, [job])
            assert holder.decode() == (self.model.locks.get(lock.digest, "") if lock else "")
            if not holder:
                self.jids.append(jid)
                self.model.queues[queue].add(job.text[:-1] + (b',"start_by":%.6f}' % start_by if start_by else b"}"))
                if lock:
                    self.model.locks[lock.digest] = jid

    @initialize(seed=picks, waiters=st.integers(0, 6))
    def start_with_a_backlog(self, seed, waiters):
        """Or few runs would get as far as a lane, or a limit's waiters, with more than one job."""
        random = Random(seed)
        for queue in QUEUES:
            self.enqueue(queue, [("", random.randrange(1000), random.choice([None, None, PAST])) for _ in range(15)])
        holder, other = self.workers
        self.exchange(holder, 0, False, most=2, order=[0, 1])
        self.exchange(holder, 0, False, admit=True)
        self.exchange(other, 0, False, most=waiters + 2, order=[1, 0])
        for _ in range(waiters):
            self.exchange(other, 0, False, "waiting")

    def new_job(self, queue, jid, lane, lock=None, start_by=None):
        head = {"class": "limited" if self.counter % 3 else "job"} | ({"queue_lane": lane} if lane else {})
        text = encode(head | {"args": [2**63, [], {}], "queue": queue, "jid": jid, "unique_lock": lock})
        options = EnqueueOptions(queue, jid, "job", lock=lock, lane=lane, expiry=start_by and Expiry(at=start_by))
        return PreparedJob(text, queue, jid, options if lock or lane or start_by else None)

    @precondition(lambda self: not self.is_full)
    @rule(name=st.sampled_from("ab"), remove=st.booleans())
    def set_or_remove_a_schedule(self, name, remove):
        old = self.model.schedules.pop(name, None)
        if remove:
            assert schedules.remove(self.connection, name) == bool(old)
            return
        template = schedules.Template(Raw(b"{}"), EnqueueOptions("a", "", ""))
        schedules.store(self.connection, name, "every 1 s", "UTC", 1, template)
        [record] = schedules.read(self.connection, [name])
        assert not old or (record.version != old[0] and record.last == old[1])
        self.model.schedules[name] = record.version, record.last

    @precondition(lambda self: self.model.schedules)
    @rule(which=picks, masters=st.integers(1, 2), late=st.booleans())
    def tick(self, which, masters, late):
        name = pick(which, sorted(self.model.schedules))
        version, last = self.model.schedules[name]

        def call(job):
            if not self.is_full:
                enqueue(self.connection, [job])
                if self.model.schedules.get(name) == (version, last):
                    self.model.schedules[name] = version, last + 1
                    self.model.queues["a"].add(job.text)
                    self.jids.append(job.jid)

        for _ in range(masters):
            job = self.new_job("a", f"jid{self.fresh()}", pick(which, self.lanes))
            options = job.options or EnqueueOptions("a", job.jid, "job")
            job.options = struct_with(options, tick=last + 1, schedule=ScheduleTick(name, version, last + 2))
            self.send(partial(call, job), late)

    @rule(master=st.sampled_from(MASTERS))
    def beat(self, master):
        def call():
            registry.beat(self.connection, master, ENTRY, Counts(), Counts(), {"busy": 0})
            self.model.beating.add(master)

        self.send(call)

    @rule(master=st.sampled_from(MASTERS))
    def open_session(self, master):
        worker = Worker(Session(self.connection.keys, master, str(self.fresh()), QUEUES))
        assert worker.session.open(self.connection, 0) == (master in self.model.beating)
        if master in self.model.beating:
            self.workers.append(worker)

    def recent_worker(self, which):
        return pick(which, self.workers[-3:])

    def exchange(self, worker, done, late, outcome=None, *, admit=None, most=0, order=(), fetch_admits=False):
        """Acknowledge `done` jobs. `outcome` is where the job after them goes, and `admit` that it asks to start."""
        if worker.unanswered:  # A worker sends it again before it sends another.
            worker.unanswered()
        model, place, number = self.model, worker.place, worker.last + 1
        held = model.container(place)
        finished, in_hand = held[:done], next(iter(held[done:]), None)
        locked = [job for job in map(Payload, finished) if job.lock]
        ready = [moves.success(place, job, b"") for job in locked]
        if outcome and in_hand:
            move, expect_move = self.planned_move(place, in_hand, outcome)
            ready.insert(0, move)
        plain = [text for text in finished if not Payload(text).lock]
        listed = None if plain and plain == held else plain
        frees_permit, first_move = model.permit == place.key, []
        asker = Payload(in_hand) if admit and in_hand else None
        start = asker and Start([LIMIT], asker.jid, "limited", lane=asker.lane.id)
        then = in_hand, most, [QUEUES[position].encode() for position in order], fetch_admits
        exchange = Exchange(
            worker.session, number, place.queue.encode(), Request(frees_permit, admit=start), ready, listed, *then
        )
        woke_waiter = False

        def take_permit(reply, text):
            if woke_waiter:
                reply.woke_waiter = True
                return "again"
            if model.permit or any(lane.priority >= Payload(text).lane.priority for lane in model.waiting.turns()):
                return 0
            model.permit, reply.has_permits = worker.place.key, True
            return "go"

        def fetch(reply):
            for text in model.container(place)[::-1]:
                model.give_back(place, text)
            worker.fetch_number = number
            worker.position = next((at for at in order if model.queues[QUEUES[at]]), order[0])
            jobs = model.queues[worker.place.queue].take(most)
            model.lists[worker.place.key], reply.turn = jobs, order.index(worker.position)
            limited = {at for at, job in enumerate(map(Payload, jobs)) if job.name == "limited" and job.start_by > PAST}
            if fetch_admits and 0 in limited and take_permit(reply, jobs[0]) == "go":
                reply.admitted, reply.granted = limited, (LIMIT,)

        def act():
            nonlocal woke_waiter
            reply = worker.reply = Reply()
            if frees_permit:
                woke_waiter = model.permit == place.key and bool(model.waiting)
                model.release(place.key)
            if outcome and in_hand:
                first_move.append(expect_move())
            answers = [model.move(place, text, "nowhere", text) for text in finished]
            first_move.extend(answer for text, answer in zip(finished, answers, strict=True) if text not in plain)
            reply.first_move = next(iter(first_move), None)
            if admit and in_hand:
                reply.verdict = "gone" if in_hand not in model.container(place) else take_permit(reply, in_hand)
            elif most:
                fetch(reply)

        def call():
            answered = exchange.send(self.connection, SCRIPT)
            if worker.unanswered is call:
                worker.unanswered = None
            if worker.fenced_in and number == worker.last + 1:
                worker.last = number
                act()
            if worker.fenced_in and number == worker.last:
                assert answered == (worker.reply, model.container(worker.place) if most else [])
            else:
                assert answered is None

        worker.unanswered = call
        self.send(call, late)

    @rule(
        which=picks, done=st.integers(0, 2), late=st.booleans(), most=st.integers(1, 4),
        order=st.permutations(range(2)), admits=st.booleans(),
    )  # fmt: skip
    def fetch(self, which, done, late, most, order, admits):
        self.exchange(self.recent_worker(which), done, late, most=most, order=order, fetch_admits=admits)

    def holders(self):
        return [worker for worker in self.workers if self.model.container(worker.place)]

    @precondition(holders)
    @rule(which=picks, done=st.integers(0, 1), late=st.booleans())
    def take_the_permit(self, which, done, late):
        self.exchange(pick(which, self.holders()), done, late, admit=True)

    def planned_move(self, source, text, to):
        """A move, and the function that makes it in the model."""
        job, since = Payload(text), self.fresh()
        new = job.edited(edit=since)
        wait = Wait(LIMIT, since, Version("a", 1)) if to == "waiting" else None
        move = moves.move(source, job, "nowhere" if to == "expired" else to, text=new, wait=wait)
        move.how.woken_by = LIMIT.id if to == "expired" else None
        return move, lambda: self.model.move(source, text, to, new, since)

    @precondition(holders)
    @rule(
        which=picks, done=st.integers(0, 1), late=st.booleans(),
        to=st.sampled_from(["front", "waiting", "waiting", "nowhere", "expired", *SETS]),
    )  # fmt: skip
    def end_a_run(self, which, done, late, to):
        self.exchange(pick(which, self.holders()), done, late, to)

    def stored(self):
        return [(places.of_set(self.connection.keys, name), text) for name in SETS for text in self.model.sets[name]]

    @precondition(stored)
    @rule(which=picks, to=st.sampled_from(["back", "nowhere"]), late=st.booleans())
    def promote_revive_or_delete(self, which, to, late):
        move, expect_move = self.planned_move(*pick(which, self.stored()), to)

        def call():
            assert moves.apply(self.connection, [move]) == [expect_move()]

        self.send(call, late)

    def jobs_on(self, held):
        return ListReader().of_fetch(self.connection, held.place)

    def give_back(self, held, texts, guard, allowed, *, list_in_use=False):
        """A call that returns `texts`, which are newest first, to the front if `allowed()`."""

        def call():
            moved = moves.apply(
                self.connection,
                [moves.move_entry(held.place, text, "front") for text in texts],
                guard,
                list_in_use=list_in_use,
            )
            jobs = self.model.container(held.place)
            if texts and allowed() and not list_in_use:
                self.model.release(held.place.key)
            expected = [text in jobs for text in texts] if allowed() else [False] * len(texts)
            assert moved == expected
            for text, was_there in zip(texts, expected, strict=True):
                if was_there:
                    self.model.give_back(held.place, text)

        return call

    @precondition(holders)
    @rule(which=picks, late=st.booleans())
    def release_slow_fetch(self, which, late):
        worker = pick(which, self.holders())
        held, fetch_number = Held(worker.place, 0), worker.fetch_number

        def unchanged():
            return worker.fetch_number == fetch_number

        guard = worker.session.still_at(fetch_number)
        self.send(self.give_back(held, self.jobs_on(held)[:-1], guard, unchanged, list_in_use=True), late)

    def holds_nothing(self, workers):
        return not any(self.model.container(place) for worker in workers for place in worker.session.places)

    def forget(self, workers):
        for worker in workers:
            worker.fenced_in, worker.fetch_number = False, None
            for place in worker.session.places:
                self.model.release(place.key)

    @rule(which=picks, late=st.booleans())
    def settle(self, which, late):
        worker = self.recent_worker(which)
        fetch_number, lists = worker.session.seal(self.connection)
        worker.fenced_in = False
        assert fetch_number == worker.fetch_number
        for held in lists:
            self.send(self.give_back(held, self.jobs_on(held), None, lambda: True), late)

        def close():
            assert worker.session.close(self.connection) == self.holds_nothing([worker])
            if self.holds_nothing([worker]):
                self.forget([worker])

        self.send(close)
        self.open_session(worker.session.identity)

    @rule(master=st.sampled_from(MASTERS), lapsed=st.booleans(), late=st.booleans())
    def recover(self, master, lapsed, late):
        model = self.model
        if lapsed:
            self.connection.call("DEL", self.keys.heartbeat + master)
            model.beating.discard(master)

        def its_workers():
            return [worker for worker in self.workers if worker.session.identity == master]

        lists = registry.fence_dead_master(self.connection, PeerStatus(master, Entry(), None, 0), known_gone=True)
        assert (lists is None) == (master in model.beating)
        if lists is not None:
            for worker in its_workers():
                worker.fenced_in = False
            for held in lists:
                guard = Guard(silent=master)
                self.send(self.give_back(held, self.jobs_on(held), guard, lambda: master not in model.beating), late)

        def unregister():
            expected = master not in model.beating and self.holds_nothing(its_workers())
            assert registry.unregister(self.connection, master, only_if_silent=True) == expected
            if expected:
                self.forget(its_workers())

        self.send(unregister)

    def read(self, commands):
        return dict(zip(commands, self.connection.pipeline(commands.values()), strict=True))

    def lanes_of(self, plain_prefix, prefix, name, command):
        """The next first. A waiter is stored after its queue's name."""
        lane_keys = {lane: f"{prefix}{lane}:{name}" if lane else plain_prefix + name for lane in self.lanes}
        found = self.read({lane: (command, key, 0, -1) for lane, key in lane_keys.items()})
        step = -1 if command == "LRANGE" else 1
        return {lane: [each.split(b"\n")[-1] for each in texts[::step]] for lane, texts in found.items() if texts}

    @invariant()
    def redis_agrees_with_the_model(self):
        model, keys, call = self.model, self.keys, self.connection.call
        assert all(key.startswith(keys.prefix.encode()) for key in call("KEYS", "*"))
        working = {key.decode(): ("LRANGE", key, 0, -1) for key in call("KEYS", keys.working + "*")}
        lists = self.read(working)
        queues = {queue: self.lanes_of(keys.queue, keys.lane, queue, "LRANGE") for queue in QUEUES}
        sets = self.read({name: ("ZRANGE", keys.prefix + name, 0, -1) for name in SETS})
        waiting = self.lanes_of(keys.waiting, keys.waiting, LIMIT.id, "ZRANGE")

        in_lanes = [texts for lanes in (*queues.values(), waiting) for texts in lanes.values()]
        everywhere = [*lists.values(), *in_lanes, *sets.values(), model.ended]
        assert sorted(Payload(text).jid for texts in everywhere for text in texts) == sorted(self.jids)

        assert {key: texts[::-1] for key, texts in lists.items()} == {k: v for k, v in model.lists.items() if v}
        assert queues == {queue: lanes.texts() for queue, lanes in model.queues.items()}
        counts = {queue: sum(len(texts) for lane, texts in lanes.items() if lane) for queue, lanes in queues.items()}
        assert lane_counts(self.connection) == {queue.encode(): count for queue, count in counts.items() if count}
        assert [call("EXISTS", keys.has_lanes + queue) for queue in QUEUES] == list(map(bool, counts.values()))
        turns = {keys.turns + queue: lanes for queue, lanes in model.queues.items()}
        for key, lanes in (turns | {keys.waiting_turns + LIMIT.id: model.waiting}).items():
            assert [Lane.read(lane.decode()) for lane in call("ZRANGE", key, 0, -1)] == lanes.turns()
        counted = [int(count) for queue in QUEUES for count in call("HVALS", keys.lane_waiters + queue)]
        assert sum(counted) == sum(len(texts) for lane, texts in waiting.items() if lane) and all(counted)
        assert sorted(call("ZRANGE", keys.schedules, 0, -1)) == sorted(map(str.encode, model.schedules))
        assert all(sorted(sets[name]) == sorted(model.sets[name]) for name in SETS)
        assert waiting == model.waiting.texts()
        assert sum(map(int, call("HVALS", keys.waiting_counts))) == sum(map(len, waiting.values()))
        permits = call("ZRANGE", keys.permits + LIMIT.id, 0, -1)
        assert permits == ([model.permit.encode()] if model.permit else [])
        digests = [digest.decode() for digest in call("ZRANGE", keys.locks, 0, -1)]
        assert {each: call("HGET", keys.lock + each, "jid").decode() for each in digests} == model.locks

        registered = [master.decode() for master in call("HKEYS", keys.registry)]
        findable = {key.decode() for master in registered for key in call("HKEYS", keys.lists + master)}
        assert lists.keys() <= findable


@pytest.mark.parametrize(
    ("seed", "namespace", "lanes"),
    [
        (1, "", LANES),
        pytest.param(1, "", [None], marks=pytest.mark.long),
        pytest.param(2, "shop", LANES, marks=pytest.mark.long),
    ],
    ids=["lanes", "no lanes", "prefix"],
)
def test_each_job_is_in_exactly_the_place_that_the_model_says(server, seed, namespace, lanes):
    settings = hypothesis.settings(
        max_examples=40, stateful_step_count=60, deadline=None, database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )  # fmt: skip
    with Connection(address.parse(server.url).within(server.namespace or namespace), timeout=30) as connection:
        run_state_machine_as_test(hypothesis.seed(seed)(lambda: Moves(connection, lanes)), settings=settings)
