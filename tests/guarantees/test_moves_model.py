"""The invariants of docs/protocol.md against a model, with calls that are lost, repeated or late.

Each walk is a seeded run of steps. The steps have weights, since a race takes several rare ones in a row.
"""

import contextlib
import json
import time
from collections import Counter
from functools import partial
from itertools import islice, product
from random import Random
from unittest import mock

import pytest
from msgspec import Raw

from forkfetch.housekeeper.reaper import reap_pass
from forkfetch.protocol import (
    cancels,
    checkpoints,
    cleanup,
    interruptions,
    locks,
    moves,
    places,
    records,
    registry,
    room,
    schedules,
)
from forkfetch.protocol.checkpoints import Checkpoint
from forkfetch.protocol.cleanup import Remains, Source
from forkfetch.protocol.enqueue import EnqueueOptions, Expiry, PreparedJob, ScheduleTick, enqueue
from forkfetch.protocol.exchange import fetch_holder
from forkfetch.protocol.header import MUST_ASK, Header, limits_text
from forkfetch.protocol.interruptions import Crash
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.lanes import counts as lane_counts
from forkfetch.protocol.moves import Answer, Guard
from forkfetch.protocol.payloads import Lock, Payload, PayloadLimits, encode
from forkfetch.protocol.registry import Counts, Entry, PeerStatus
from forkfetch.protocol.session_client import SessionClient
from forkfetch.protocol.sessions import Session
from forkfetch.protocol.working_lists import ListReader
from forkfetch.redis import Connection, address
from forkfetch.redis.errors import Unavailable
from forkfetch.system._table import Mark
from tests.guarantees.model_store import LIMIT, QUEUES, SETS, Store, job_of
from tests.guarantees.model_workers import RESULT, SCRIPT, Errand, Worker, planned_move

MASTERS = ("host:1:x", "host:1:y")
ENTRY = Entry(ttl=3600)
READER = ListReader(PayloadLimits().largest_stored)
LANES = (None, "0:x", "0:y", "5:x", "-1:")
LINES = {queue: f"{LIMIT.id}\n{queue}" for queue in QUEUES}
NEVER_LATE = "redis.call('DEL', KEYS[1]) redis.call('ZADD', KEYS[2], 'XX', unpack(ARGV))"  # Even on a full Redis.
PAST, FUTURE = 1, 4e9
LOCKS = {
    "locked": Lock("0" * 32, "until_executed", "log"),
    "replacing": Lock("1" * 32, "until_executed", "replace"),
    "debounced": Lock("2" * 32, "until_executing", "replace", debounce=3600),
    "locked until it starts": Lock("3" * 32, "until_executing", "log"),
}
NAME = "a jid of the caller's, with a | in it"
FORMS = ("plain", "with a result", "named", *LOCKS)

WALKS, WALKS_IN_A_TEST, STEPS = 40, 10, 200

PICKS, EITHER = range(1000), (False, True)
FATES = ("answered", "answered", "answered", "late", "reply lost")
MISHAPS = list(product(range(4), FATES))  # Which call of several has that fate.
NEW_JOBS = list(product(PICKS[:12], range(len(LANES)), [None, None, PAST, FUTURE]))

RULES = []


def rule(weight, when=lambda machine: True, **choices):
    """A step, which is called with one of each of `choices`."""

    def add(step):
        RULES.append((step, weight, when, choices))
        return step

    return add


def pick(number, choices):
    return choices[number % len(choices)]


def is_blamed(text, new):
    return bool(new) and Payload(new).get("crashed_at", float) != Payload(text).get("crashed_at", float)


class Wire:
    """Stands for the connection of a clean-up. It holds each call against the store, and may lose one."""

    def __init__(self, machine, mishap=(0, "answered"), *, reads_in_pieces=True):
        self.machine, self.store, self.keys = machine, machine.store, machine.keys
        self.calls_left, self.fate = mishap
        self.reads_in_pieces = reads_in_pieces
        self.moved = []

    def run(self, script, request, *texts):
        name = script._name
        if name == "read_list" and self.reads_in_pieces:
            request = request | {"most_jobs": 1}

        def call():
            reply = self.machine.connection.run(script, request, *texts)
            if name != "read_list":
                session = "{identity}:{session}".format(**request) if "session" in request else None
                getattr(self, f"check_{name}")(reply, session, request, texts)
            return reply

        self.calls_left -= 1
        if self.calls_left == -1 and self.fate != "answered":
            self.machine.send(call, late=self.fate == "late")
            raise Unavailable("no reply")
        if name in ("move", "seal", "close"):  # Each opening has a new number, so one that was answered never repeats.
            self.machine.calls.append(call)
        return call()

    def check_open(self, reply, session, request, texts):
        assert reply == self.store.open(session, request["number"])

    def check_seal(self, reply, session, request, texts):
        self.store.fence_off(session)
        last, last_fetch, holders, lists = reply
        known = self.store.sessions.get(session)
        assert (last, last_fetch) == ((b"%d" % known.last, b"%d" % known.last_fetch) if known else (None, None))
        assert set(map(bytes.decode, holders[::2])) == self.store.holders_of(session)
        lengths = {key: len(texts) for key, texts in self.store.lists_of(session).items()}
        assert {key.decode(): length for key, _, length in lists} == lengths

    def check_close(self, reply, session, request, texts):
        self.store.fence_off(session)
        assert reply == [self.store.forget(session), []]

    def check_move(self, reply, session, request, texts):
        store, expected = self.store, [Answer.GONE] * len(request["moves"])
        if store.allows(request["guard"]):
            for frees in request["frees"]:
                for holder in frees.holders:
                    store.free(f"{frees.session}/{holder}", frees.kept)
            for at, how in enumerate(request["moves"]):
                text, new, _ = texts[3 * at : 3 * at + 3]
                to = how.status if how.to == "nowhere" else how.to
                expected[at] = store.move(request["sources"][how.source], text, to, new or text)
                self.moved.append((text, "done" if to == "succeeded" else "blamed" if is_blamed(text, new) else "back"))
        assert reply == [expected, []]


class Moves:
    """A call is a function that acts on both Redis and the store, so it can be kept and made again at any time."""

    def __init__(self, connection, lanes):
        self.lanes = lanes
        self.connection, self.keys, self.store = connection, connection.keys, Store()
        self.workers, self.dead_workers, self.calls, self.numbers, self.counter = [], [], [], [], 0
        self.reaper, self.late_calls = iter(()), []
        connection.call("FLUSHALL")
        connection.call("CONFIG", "SET", "maxmemory", 0)
        self.is_full = False
        for master in MASTERS:
            self.beat(master)
        self.calls.clear()

    def fresh(self):
        self.counter += 1
        return self.counter

    def send(self, call, late=False):
        (self.late_calls if late else self.calls).append(call)
        if not late:
            call()

    def walk(self, seed):
        """It prints each step, which pytest shows after a failure."""
        random = Random(seed)
        print(f"Walk {seed}")
        # With few forms in a walk, the jobs of one form often meet.
        self.forms = [
            random.choice(FORMS[:2]),
            random.choice(FORMS),
            random.choice([*FORMS, *2 * ("named", "debounced")]),
        ]
        self.limited_in_seven = random.choice([1, 2, 5])
        self.start_with_a_backlog(random)
        for _ in range(STEPS):
            rules = [each for each in RULES if each[2](self)]
            [(step, _, _, choices)] = random.choices(rules, [each[1] for each in rules])
            arguments = {name: random.choice(values) for name, values in choices.items()}
            print(step.__name__, arguments)
            step(self, **arguments)
            self.redis_agrees_with_the_store()
            self.each_worker_has_what_it_believes_and_no_more()

    def has_room(self):
        return not self.is_full

    def busy_workers(self):
        return [worker for worker in self.workers if worker.rows or worker.unanswered]

    def held(self):
        """The jobs on working lists that have a token."""
        return [job for texts in self.store.lists.values() for job in map(job_of, texts) if job.token]

    def start_with_a_backlog(self, random):
        """Or few runs would get as far as a lane, or a limit's waiters, with more than one job."""
        waiters, in_turn = random.randrange(7), random.sample(EITHER, 2)
        for queue in QUEUES * random.choice([2, 5, 15]):
            self.enqueue(queue, only=random.choice(NEW_JOBS))
        holder, other = (self.add_worker(*each) for each in zip(MASTERS, in_turn, strict=True))
        self.exchange(holder, most=3, order=[0, 1])
        if limited := [row for row in holder.rows if job_of(row.text).is_limited]:
            self.exchange(holder, asker=limited[0])
        self.exchange(other, most=waiters + 2, order=[1, 0])
        for row in other.rows[:waiters]:
            self.exchange(other, moved=row, to="waiting")

    @rule(8, lambda self: self.late_calls, which=PICKS)
    def deliver_a_call_late(self, which):
        self.late_calls.remove(call := pick(which, self.late_calls[-4:]))
        self.send(call)

    @rule(3, lambda self: self.calls, which=PICKS)
    def deliver_any_call_again(self, which):
        pick(which, self.calls)()

    @rule(6, count=(3, 10, 20), step=(1, -1))
    def deliver_recent_calls_again(self, count, step):
        for call in self.calls[-count:][::step]:
            call()

    @rule(2, full=(False, False, True))
    def fill_memory_and_flush_scripts(self, full):
        self.is_full = full
        self.connection.call("CONFIG", "SET", "maxmemory", int(full))
        self.connection.call("SCRIPT", "FLUSH")

    def new_job(self, queue, form, lane, start_by=None):
        number, lock, ttl = self.fresh(), LOCKS.get(form), 3600 if form == "with a result" else None
        jid = NAME if form == "named" else f"jid{number}"
        token, limits = (
            "" if form == "plain" else f"{number:016x}",
            limits_text([LIMIT] * (number % 7 < self.limited_in_seven)),
        )
        header = Header(token, jid, lane or "", MUST_ASK if lock and lock.is_settled_at_start else "", limits)
        fields = {
            "class": "limited" if limits else "job", "forkfetch": header.written() if token or lane or limits else None,
            "queue": queue, "jid": jid, "number": number, "unique_lock": lock, "result_ttl": ttl,
            "args": [2**63, [], {}],
        }  # fmt: skip
        text = encode({name: value for name, value in fields.items() if value is not None})
        options = EnqueueOptions(queue, jid, "job", result_ttl=ttl, is_named=form == "named")
        options.claim, options.expiry = lock and locks.claim(lock, "job", b"[]", None), start_by and Expiry(at=start_by)
        return PreparedJob(text, queue, jid, options if token or lane or start_by else None)

    @rule(8, has_room, queue=QUEUES, first=NEW_JOBS, second=NEW_JOBS, third=NEW_JOBS)
    def enqueue(self, queue, **new_jobs):
        for which_form, which_lane, start_by in new_jobs.values():
            self.enqueue_one(queue, pick(which_form, self.forms), pick(which_lane, self.lanes), start_by)

    def enqueue_one(self, queue, form, lane, start_by=None):
        job = self.new_job(queue, form, lane, start_by)
        [holder] = enqueue(self.connection, [job])
        text = job.text[:-1] + (b',"start_by":%.6f}' % start_by if start_by else b"}")
        assert holder.decode() == self.store.enqueue(text, is_named=form == "named")
        if not holder:
            self.numbers.append(job_of(text).number)
        if form == "debounced" and self.counter % 3:  # Or the next call would nearly always find it in the schedule.
            self.move_stored(places.of_set(self.keys, "schedule"), text, "front")

    @rule(4, lambda self: self.has_room() and self.held(), queue=QUEUES, which=PICKS)
    def enqueue_a_rival(self, queue, which):
        """For the lock or the jid of each job that a worker holds."""
        for job in self.held():
            forms = [form for form, lock in LOCKS.items() if lock == job.lock] + ["named"] * (job.jid == NAME)
            for form in forms:
                self.enqueue_one(queue, form, pick(which, self.lanes))

    @rule(1, has_room, name="ab", remove=(False, False, True))
    def set_or_remove_a_schedule(self, name, remove):
        old = self.store.schedules.pop(name, None)
        if remove:
            assert schedules.remove(self.connection, name) == bool(old)
            return
        template = schedules.Template(Raw(b"{}"), EnqueueOptions("a", "", ""))
        schedules.store(self.connection, name, "every 1 s", "UTC", 1, template)
        [record] = schedules.read(self.connection, [name])
        assert not old or (record.version != old[0] and record.last == old[1])
        self.store.schedules[name] = record.version, record.last

    @rule(2, lambda self: self.store.schedules, which=PICKS, masters=(1, 2), late=EITHER)
    def tick(self, which, masters, late):
        name = pick(which, sorted(self.store.schedules))
        version, last = self.store.schedules[name]

        def call(job):
            if not self.is_full:
                enqueue(self.connection, [job])
                if self.store.schedules.get(name) == (version, last):
                    self.store.schedules[name] = version, last + 1
                    self.store.enqueue(job.text)
                    self.numbers.append(job_of(job.text).number)

        for _ in range(masters):
            job = self.new_job("a", "plain", pick(which, self.lanes))
            job.options = job.options or EnqueueOptions("a", job.jid, "job")
            job.options.tick, job.options.schedule = last + 1, ScheduleTick(name, version)
            self.send(partial(call, job), late)

    @rule(2, master=MASTERS)
    def beat(self, master):
        def call():
            registry.beat(self.connection, master, ENTRY, Counts(), Counts(), {"busy": 0})
            self.store.beating.add(master)

        self.send(call)

    def add_worker(self, master, runs_in_turn):
        worker = Worker(self.store, Session(self.keys, master, str(self.fresh()), QUEUES), runs_in_turn=runs_in_turn)
        self.workers.append(worker)
        self.open(worker)
        return worker

    @rule(1, lambda self: len(self.workers) < 4, master=MASTERS, runs_in_turn=EITHER)
    def start_a_worker(self, master, runs_in_turn):
        self.add_worker(master, runs_in_turn)

    def open(self, worker, mishap=(0, "answered")):
        wire, expected = Wire(self, mishap), self.expected_of_clean_up(worker, worker.kept_at_opening())
        with contextlib.suppress(Unavailable):
            worker.open(wire)
            assert expected in (None, wire.moved)
        assert mishap[1] != "answered" or worker.client.is_open == (worker.session.identity in self.store.beating)

    @rule(3, which=PICKS, mishap=MISHAPS)
    def reopen(self, which, mishap):
        """As after an exchange that failed, which the worker then does not send again."""
        self.open(pick(which, self.workers), mishap)

    def deliver(self, errand, client=None):
        """With no `client`, the reply reaches nobody."""
        if client is None:
            client = SessionClient(errand.worker.session, SCRIPT, PayloadLimits())
            client.is_open = True
        reply = client.send(self.connection, errand.exchange)
        assert reply == errand.expected()
        return reply

    def catch_up(self, worker):
        """Whether the worker may make a new exchange."""
        if worker.unanswered and (reply := self.deliver(worker.unanswered, worker.client)):
            worker.unanswered.take(reply)
        if not worker.client.is_open:
            self.open(worker)
        return worker.client.is_open

    def exchange(self, worker, fate="answered", **parts):
        worker.unanswered = errand = Errand(worker, **parts)
        if fate == "answered":
            self.catch_up(worker)
        self.send(partial(self.deliver, errand), late=fate == "late")

    @rule(
        20, which=PICKS, done=(0, 0, 1, 2, 4), fate=FATES, most=(1, 2, 3, 4), order=([0, 1], [1, 0]),
        admits=(True, True, True, False), room=list(product((0, 1, 4, 4), repeat=2)),
        extra=(None, "new list", "new list", "ask", "front", "retry"),
    )  # fmt: skip
    def fetch(self, which, **choices):
        self.fetch_as(pick(which, self.workers), **choices)

    def fetch_as(self, worker, done, fate, *, most, order, admits, room, extra=None):
        if not self.catch_up(worker) or len(worker.rows) > 8:
            return
        worker.finish(done)
        parts = {"most": most, "order": order, "admits": admits, "room": dict(zip("ct", room, strict=True))}
        was_kept = worker.runs_in_turn and not worker.last_place  # No fetch would give that job back.
        if (extra in ("front", "retry") or was_kept) and worker.in_hand():
            parts |= {"moved": worker.in_hand()[0], "to": "retry" if extra == "retry" else "front"}
        elif not worker.runs_in_turn and extra == "ask":
            parts["asker"] = next((row for row in worker.in_hand() if not row.may_start), None)
        elif not worker.runs_in_turn and extra == "new list":
            worker.list_number += 1
        self.exchange(worker, fate, **parts)

    @rule(8, which=PICKS, order=([0, 1], [1, 0]), meets_a_rival=EITHER)
    def fetch_and_start(self, which, order, meets_a_rival):
        """With nothing lost, so that jobs get on."""
        self.fetch_as(worker := pick(which, self.workers), 4, "answered", most=4, order=order, admits=True, room=(4, 4))
        for row in worker.in_hand()[: 1 if worker.runs_in_turn else None]:
            if not row.may_start and self.catch_up(worker):
                self.exchange(worker, asker=row)
        if meets_a_rival and self.has_room():
            self.enqueue_a_rival(QUEUES[order[0]], which)

    def next_job(self, which, done, *, only_in_turn=False):
        """A worker that has finished `done` jobs, and the row of another if it has one."""
        busy = self.busy_workers()
        worker = pick(which, [each for each in busy if each.runs_in_turn and only_in_turn] or busy)
        if not self.catch_up(worker):
            return worker, None
        worker.finish(done)
        rows = worker.in_hand()[: 1 if worker.runs_in_turn else None]
        rows = [row for row in rows if not row.may_start and which % 3] or rows
        return worker, pick(which // 4, rows) if rows else None

    @rule(8, busy_workers, which=PICKS, done=(0, 0, 1), fate=FATES)
    def ask_to_start(self, which, done, fate):
        worker, row = self.next_job(which, done)
        if row and (worker.runs_in_turn or not row.holder):
            self.exchange(worker, fate, asker=row)

    @rule(
        12, busy_workers, which=PICKS, done=(0, 0, 1), fate=FATES,
        to=("front", "front", "waiting", "waiting", "waiting", "cancelled", "expired", *SETS),
    )  # fmt: skip
    def end_a_run(self, which, done, fate, to):
        worker, row = self.next_job(which, done)
        if row:
            self.exchange(worker, fate, moved=row, to=to)

    def started_with_a_token(self):
        return [row for worker in self.workers for row in worker.in_hand() if row.may_start and job_of(row.text).token]

    @rule(3, started_with_a_token, which=PICKS, lateness=([False], [True], [True, False]))
    def checkpoint(self, which, lateness):
        def call(number):
            point = Checkpoint(job_of(row.text).jid, "job", row.text, row.place, number, b"%d" % number)
            with mock.patch.object(room, "allowances", lambda: 1):
                assert checkpoints.write(self.connection, point) == self.store.checkpoint(row.place, row.text, number)

        row = pick(which, self.started_with_a_token())
        for late in lateness:
            self.send(partial(call, self.fresh()), late)

    @rule(5, busy_workers, which=PICKS, done=(0, 0, 1), mishap=list(product((1,), FATES[1:])))
    def release_slow_fetch(self, which, done, mishap):
        worker, slow = self.next_job(which, done, only_in_turn=True)
        if not (worker.runs_in_turn and slow and slow.may_start):
            return
        for row in worker.in_hand():
            row.mark = Mark.RUNNING if row is slow else Mark.RECLAIMED
        wire = Wire(self, mishap, reads_in_pieces=False)
        with contextlib.suppress(Unavailable):
            cleanup.settle_slow_fetch(worker.session, worker.fetch_number, worker.table(), wire, READER)
            if not slow.is_in_doubt:
                assert self.store.container(slow.place) == [slow.text]
                is_unused = wire.moved and not job_of(slow.text).is_limited
                assert not (
                    is_unused and self.store.permit == f"{worker.session.name}/{fetch_holder(worker.fetch_number)}"
                )

    def stored(self):
        return [(places.of_set(self.keys, name), text) for name in SETS for text in self.store.sets[name]]

    @rule(7, stored, which=PICKS, among=("locked", "any"), to=("back", "front", "front", "cancelled"), late=EITHER)
    def promote_revive_or_delete(self, which, among, to, late):
        locked = [(place, text) for place, text in self.stored() if job_of(text).lock and among == "locked"]
        self.move_stored(*pick(which, locked or self.stored()), to, late)

    def move_stored(self, place, text, to, late=False):
        move, expect_move = planned_move(self.store, place, text, to)

        def call():
            assert moves.apply(self.connection, [move]) == [expect_move()]

        self.send(call, late)

    @rule(
        6, lambda self: self.store.records, which=PICKS, among=("held", "held", "all that are near", "any"),
        running=EITHER, is_deep=EITHER, late=(False, False, True),
    )  # fmt: skip
    def cancel(self, which, among, running, is_deep, late):
        """A queue is never long here. So for a job that `is_deep` in one, the copy that would find it is spoilt."""
        store = self.store
        lanes = [texts for queue in store.queues.values() for texts in queue.entries.values()]
        near = [job_of(texts[0]) for texts in lanes] + self.held() if among == "all that are near" else []
        held = [job.jid for job in self.held() if among == "held"]

        def call(jid):
            container, text = store.find(jid)
            is_out_of_reach = is_deep and not self.is_full and any(container is each for each in store.queues.values())
            if is_out_of_reach:
                self.connection.call("HSET", self.keys.payloads, jid, text + b" ")
            cancelled = cancels.cancel(self.connection, jid, running, may_search=False)
            assert cancelled == store.cancel(jid, running, is_out_of_reach)

        for jid in [job.jid for job in near if job.token] or [pick(which, held or list(store.records))]:
            self.send(partial(call, jid), late)
            if jid == NAME and self.has_room():
                self.enqueue_one(pick(which, QUEUES), "named", pick(which, self.lanes))

    @rule(3, steps=range(1, 9), in_redis=EITHER)
    def reap(self, steps, in_redis):
        """A pass goes on between other moves, and must never take a job for lost."""
        lost = list(islice(self.reaper, steps))
        assert not any(lost)
        if len(lost) < steps:
            self.reaper = reap_pass(self.connection, time.time(), 1000, in_redis=in_redis)
            assert not any(islice(self.reaper, steps))

    def expected_of_clean_up(self, worker, kept=(), crash=None):
        """Each job on the worker's lists, newest first, with its fate. None if another may have moved some."""
        if any(row.is_in_doubt for row in worker.rows) or any(row.sent_in for row in kept):
            return None
        session, lists = self.store.sessions.get(worker.session.name), self.store.lists_of(worker.session.name)
        on_lists = {text for texts in lists.values() for text in texts} - {row.text for row in kept}
        is_outdated = worker.unanswered and session and session.last == worker.unanswered.number
        marks = {row.text: row.mark for row in worker.rows if not (is_outdated and row in worker.unanswered.leaving)}
        fates = {Mark.DONE: "done", Mark.RUNNING: "blamed" if crash else "back"}
        newest_first = [text for text in reversed(self.store.fetch_order) if text in on_lists]
        return [(text, fates.get(marks.get(text, Mark.RUNNING), "back")) for text in newest_first]

    def clean_up(self, worker, crash, mishap):
        wire, expected, name = Wire(self, mishap), self.expected_of_clean_up(worker, crash=crash), worker.session.name
        with contextlib.suppress(Unavailable):
            cleanup.end_sessions([Remains(worker.session, worker.table(), crash)], wire, READER)
            assert expected in (None, wire.moved)
            assert not (name in self.store.sessions or self.store.lists_of(name) or self.store.holders_of(name))
            self.dead_workers.remove(worker)

    @rule(3, which=PICKS, done=range(3), dies_fetching=(False, False, True), crashes=EITHER, mishap=MISHAPS)
    def end_a_worker(self, which, done, dies_fetching, crashes, mishap):
        self.workers.remove(worker := pick(which, self.workers))
        self.dead_workers.append(worker)
        if dies_fetching:
            self.fetch_as(worker, done, "reply lost", most=3, order=[0, 1], admits=True, room=(4, 4))
        elif not worker.unanswered and worker.client.is_open:
            worker.finish(done)
        for row in worker.in_hand()[: 1 if worker.runs_in_turn else None]:
            row.mark = Mark.RUNNING
        self.clean_up(worker, Crash("a signal", 3) if crashes else None, mishap)
        self.add_worker(worker.session.identity, worker.runs_in_turn)

    @rule(2, lambda self: self.dead_workers, which=PICKS, mishap=MISHAPS)
    def clean_up_again(self, which, mishap):
        self.clean_up(pick(which, self.dead_workers), None, mishap)

    @rule(
        3,
        master=MASTERS,
        lapsed=(False, True, True),
        mishap=MISHAPS,
        frees=(False, True, True),
        is_back=(False, True, True, True),
    )
    def recover(self, master, lapsed, mishap, frees, is_back):
        store = self.store
        if lapsed:
            self.connection.call("DEL", self.keys.heartbeat + master)
            store.beating.discard(master)

        def judge(place, text):
            return 0, interruptions.give_back(place, text)

        estate = registry.fence_dead_master(self.connection, PeerStatus(master, Entry(), None, 0), known_gone=True)
        assert (estate is None) == (master in store.beating)
        if estate is not None:
            store.fence_off(master)
            for worker in self.workers + self.dead_workers:
                for row in worker.rows if worker.session.identity == master else ():
                    row.is_in_doubt = True
            sources = [Source(held.place, 0, judge) for held in estate.lists]
            with contextlib.suppress(Unavailable):
                holders = estate.holders if frees else {}  # Else they are left to the unregistering.
                cleanup.empty_lists(Wire(self, mishap), READER, sources, holders, Guard(silent=master))
                assert not (store.lists_of(master) or any(map(store.holders_of, holders)))

        def unregister():
            expected = master not in store.beating and store.forget(master)
            assert registry.unregister(self.connection, master, only_if_silent=True) == expected

        self.send(unregister)
        if is_back:
            self.beat(master)

    def read(self, commands):
        return dict(zip(commands, self.connection.pipeline(commands.values()), strict=True))

    def hash(self, key):
        fields = self.connection.call("HGETALL", key)
        return dict(zip(map(bytes.decode, fields[::2]), fields[1::2], strict=True))

    def lanes_of(self, plain_prefix, prefix, name, command):
        """By key, and the next first. A waiter is stored after its queue's name."""
        lane_keys = {lane: f"{prefix}{lane}:{name}" if lane else plain_prefix + name for lane in self.lanes}
        found = self.read({lane: (command, key, 0, -1) for lane, key in lane_keys.items()})
        step = -1 if command == "LRANGE" else 1
        lanes = {lane: [each.split(b"\n")[-1] for each in texts[::step]] for lane, texts in found.items() if texts}
        self.by_key |= {lane_keys[lane]: texts for lane, texts in lanes.items()}
        return lanes

    def names_after(self, prefix):
        return [key.removeprefix(prefix) for key in self.all_keys if key.startswith(prefix)]

    def redis_agrees_with_the_store(self):
        self.all_keys, self.by_key = [key.decode() for key in self.connection.call("KEYS", "*")], {}
        assert all(key.startswith(self.keys.prefix) for key in self.all_keys)
        self.check_places()
        self.check_records()
        self.check_limit()
        self.check_sessions()

    def check_places(self):
        store, keys, call = self.store, self.keys, self.connection.call
        lists = self.read({key: ("LRANGE", key, 0, -1) for key in self.all_keys if key.startswith(keys.working)})
        queues = {queue: self.lanes_of(keys.queue, keys.lane, queue, "LRANGE") for queue in QUEUES}
        sets = self.read({keys.prefix + name: ("ZRANGE", keys.prefix + name, 0, -1) for name in SETS})
        waiting = {queue: self.lanes_of(keys.waiting, keys.waiting, LINES[queue], "ZRANGE") for queue in QUEUES}
        waiters = [(lane, len(texts)) for lanes in waiting.values() for lane, texts in lanes.items()]
        self.by_key |= lists | sets

        everywhere = [*self.by_key.values(), store.gone]
        assert sorted(job_of(text).number for texts in everywhere for text in texts) == sorted(self.numbers)

        assert {key: texts[::-1] for key, texts in lists.items()} == {k: v for k, v in store.lists.items() if v}
        assert queues == {queue: lanes.texts() for queue, lanes in store.queues.items()}
        counts = {queue: sum(len(texts) for lane, texts in lanes.items() if lane) for queue, lanes in queues.items()}
        assert lane_counts(self.connection) == {queue.encode(): count for queue, count in counts.items() if count}
        assert [keys.has_lanes + queue in self.all_keys for queue in QUEUES] == list(map(bool, counts.values()))
        turns = {keys.turns + queue: lanes for queue, lanes in store.queues.items()}
        turns |= {keys.waiting_turns + LINES[queue]: lanes for queue, lanes in store.waiting.items()}
        for key, lanes in turns.items():
            assert [Lane.read(lane.decode()) for lane in call("ZRANGE", key, 0, -1)] == lanes.turns()
        counted = [int(count) for queue in QUEUES for count in call("HVALS", keys.lane_waiters + queue)]
        assert sum(counted) == sum(count for lane, count in waiters if lane) and all(counted)
        assert sorted(call("ZRANGE", keys.schedules, 0, -1)) == sorted(map(str.encode, store.schedules))
        assert all(sorted(sets[keys.prefix + name]) == sorted(store.sets[name]) for name in SETS)
        assert waiting == {queue: lanes.texts() for queue, lanes in store.waiting.items()}
        assert sum(map(int, call("HVALS", keys.waiting_counts))) == sum(count for _, count in waiters)

    def check_records(self):
        """Each payload with a token has a record that says where it is, or else a tombstone."""
        store, keys, call = self.store, self.keys, self.connection.call
        found = {jid: records.parse(text) for jid, text in self.hash(keys.records).items()}
        states = {jid: (record.token, store.state_of(jid)) for jid, record in store.records.items()}
        assert {jid: (record.token, record.state) for jid, record in found.items()} == states

        key_of = {text: key for key, texts in self.by_key.items() for text in texts}
        copies = self.hash(keys.payloads)
        assert copies == {jid: store.find(jid)[1] for jid in found}
        for jid, record in found.items():
            place, key = json.loads(record.place), key_of[copies[jid]]
            assert place["key"] == key or (place["kind"] == "queue" and key.startswith(keys.working))

        tombstones = {each.decode().partition("|")[0] for each in call("ZRANGE", keys.tombstones, 0, -1)}
        without_record = {job_of(text).token for text in key_of} - {"", *(record.token for record in found.values())}
        assert without_record <= tombstones <= store.tombstones  # The reaper may have taken one that has no payload.
        assert self.hash(keys.cancelling).keys() == store.cancelling
        assert all(found[jid].state == "running" for jid in store.cancelling)

        results = self.read({jid: ("GET", keys.result + jid) for jid in self.names_after(keys.result)})
        assert {jid: json.loads(text.partition(b"\n")[0])[0] for jid, text in results.items()} == store.results
        assert all(text.endswith(b"\n" + RESULT) for jid, text in results.items() if store.results[jid] == "succeeded")
        saved = self.read({jid: ("GET", keys.checkpoint + jid) for jid in self.names_after(keys.checkpoint)})
        assert saved == {jid: b"%d" % each.checkpoint[1] for jid, each in store.records.items() if each.checkpoint}

        digests = [digest.decode() for digest in call("ZRANGE", keys.locks, 0, -1)]
        assert sorted(digests) == sorted(self.names_after(keys.lock))
        assert {each: call("GET", keys.lock + each).decode().partition("\n")[2] for each in digests} == store.locks
        assert all(found[jid].state != "dead" for jid in store.locks.values())

    def check_limit(self):
        store, keys, call = self.store, self.keys, self.connection.call
        assert call("ZRANGE", keys.permits + LIMIT.id, 0, -1) == ([store.permit.encode()] if store.permit else [])
        holders = {
            f"{name}/{each}" for name in self.names_after(keys.holders) for each in self.hash(keys.holders + name)
        }
        assert holders == store.holders
        assert store.permit in (None, *holders)
        assert {holder.rpartition("/")[0] for holder in holders} <= store.sessions.keys()
        # Only freeing a permit, or a housekeeper's look, wakes a waiter or forgets a limit that has none.
        look_at = call("ZSCORE", keys.limits, LIMIT.id)
        assert (look_at is not None) == (keys.limit + LIMIT.id in self.all_keys) == store.limit_is_listed
        assert store.limit_is_listed or not any(store.waiting.values())
        for queue, line in LINES.items():
            scored = call("ZRANGE", keys.tickets + line, 0, -1, "WITHSCORES")
            tickets = {text: float(score) > -1000 for text, score in zip(scored[::2], scored[1::2], strict=True)}
            assert tickets == store.tickets[queue]
            by_lane = (key for key in self.all_keys if key.startswith(keys.lane_tickets) and key.endswith(line))
            assert sum(call("ZCARD", key) for key in by_lane) == len(tickets)
        # Room that is free is looked at again, unless a job with a ticket is to come for it.
        assert store.permit or any(store.tickets.values()) or float(look_at or 0) <= time.time() + 5
        call("EVAL", NEVER_LATE, 2, keys.nothing, keys.waiting_queues + LIMIT.id, FUTURE, QUEUES[0], FUTURE, QUEUES[1])

    def check_sessions(self):
        store, keys, call = self.store, self.keys, self.connection.call
        registered = [master.decode() for master in call("HKEYS", keys.registry)]
        findable = {key for master in registered for key in self.hash(keys.lists + master)}
        assert {keys.working + name for name in self.names_after(keys.working)} <= findable
        sessions = {f"{master}:{serial}" for master in registered for serial in self.hash(keys.sessions + master)}
        assert sessions == store.sessions.keys()
        fence = {f"{master}:{each.decode()}" for master in MASTERS for each in call("SMEMBERS", keys.fence + master)}
        assert fence == {name for name, session in store.sessions.items() if session.in_fence}
        assert all(any(f":{name}:" in key or f":{name}/" in key for name in sessions) for key in findable)

    def each_worker_has_what_it_believes_and_no_more(self):
        """So no job is stranded, and the limit is exceeded only by a master that was taken for dead."""
        store = self.store
        for worker in self.workers:
            name, asker = worker.session.name, worker.unanswered and worker.unanswered.asker
            for row in worker.in_hand() if worker.client.is_open or not worker.runs_in_turn else ():
                if not row.is_in_doubt and row is not asker:
                    assert row.text in store.container(row.place)
                    assert row.holder is None or store.permit == f"{name}/{row.holder}"
                    assert not (row.may_start and job_of(row.text).token in store.tombstones)
            if worker.client.is_open and not worker.unanswered:
                on_lists = Counter((key, text) for key, texts in store.lists_of(name).items() for text in texts)
                assert on_lists <= Counter((row.place.key, row.text) for row in worker.rows)
                assert store.holders_of(name) <= worker.holders


@pytest.mark.parametrize(
    ("seed", "namespace", "lanes"),
    [
        (1, "", LANES),
        pytest.param(1, "", [None], marks=pytest.mark.long),
        pytest.param(2, "shop", LANES, marks=pytest.mark.long),
    ],
    ids=["lanes", "no lanes", "prefix"],
)
@pytest.mark.parametrize(
    "first", [pytest.param(at, marks=[pytest.mark.long] if at else []) for at in range(0, WALKS, WALKS_IN_A_TEST)]
)
def test_each_job_is_in_exactly_the_place_that_the_model_says(server, seed, namespace, lanes, first):
    with Connection(address.parse(server.url).within(server.namespace or namespace), timeout=30) as connection:
        for walk in range(first, first + WALKS_IN_A_TEST):
            Moves(connection, lanes).walk(f"{seed}/{walk}")
