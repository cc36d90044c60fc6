"""Batches, chains, checkpoints and cancels against a model, with calls that are repeated or late.

The model is a tree of jobs. It learns of each ending from its hook job, and checks that against what was done
to the job.
"""

import json
import time
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from forkfetch import App
from forkfetch.housekeeper.reaper import reap_pass
from forkfetch.producer.additions import Added
from forkfetch.protocol import batches, checkpoints, moves, places, registry
from forkfetch.protocol.checkpoints import Checkpoint
from forkfetch.protocol.exchange import NO_FETCH_YET, SIDE_BY_SIDE, Ask, Fetch, Settled, script_for
from forkfetch.protocol.limits import Needs
from forkfetch.protocol.moves import Answer
from forkfetch.protocol.payloads import Payload, PayloadLimits, new_jid
from forkfetch.protocol.registry import Counts, Entry
from forkfetch.protocol.session_client import SessionClient
from forkfetch.protocol.sessions import Session
from tests.support.connecting import connect

SCRIPT = script_for(PayloadLimits())
NO_FETCH = Fetch(b"", (), 0, admits=False)
COUNTED_AS = {"succeeded": "succeeded", "dead": "failed", "cancelled": "failed", "discarded": "skipped"}

picks = st.integers(0, 1000)
sizes = st.integers(0, 3)
additions = st.lists(st.tuples(sizes, st.booleans()), max_size=2)


def pick(number, choices):
    return choices[number % len(choices)]


@dataclass(eq=False)
class Job:
    jid: str
    batch: "Batch | None" = None  # Which it is a member of.
    callback_of: "Batch | None" = None
    is_step: bool = False
    may_end_as: set = field(default_factory=set)
    ending: str | None = None
    was_seen: bool = False
    must_not_start: bool = False
    checkpoint: bytes | None = None
    stored: list = field(default_factory=list)  # The Additions that its checkpoints have stored.

    @property
    def counted_as(self):
        is_unreached = self.is_step and not self.was_seen and not self.batch.is_cancelled
        return self.ending and ("skipped" if is_unreached else COUNTED_AS[self.ending])


@dataclass(eq=False)
class Duplicate:
    """A member with the jid of another batch's job."""

    original: Job
    counted_as: str | None = None


@dataclass(eq=False)
class Addition:
    """One call of `add`. The `members` join the job's batch, and `jobs` are all the jobs in it."""

    calls: list
    then: object
    members: list
    jobs: list


@dataclass(eq=False)
class Batch:
    """An inner one stands among its outer one's members."""

    batch: "Batch | None" = None
    id: str = ""
    members: list = field(default_factory=list)
    callbacks: dict = field(default_factory=dict)
    was_cancelled: bool = False

    def is_in(self, other):
        return self is other or bool(self.batch and self.batch.is_in(other))

    @property
    def is_cancelled(self):
        return self.was_cancelled or bool(self.batch and self.batch.is_cancelled)

    @property
    def has_ended(self):
        return all(member.counted_as for member in self.members)

    @property
    def has_failure(self):
        return any(member.counted_as == "failed" for member in self.members)

    @property
    def counted_as(self):
        then = self.callbacks["then"]
        fails = self.has_failure or (self.is_cancelled and not then.was_seen)
        return then.counted_as or (self.has_ended and fails and "failed")


@dataclass(eq=False)
class Fetched:
    client: SessionClient
    last_queue: bytes
    payload: Payload
    is_running: bool
    added: Added | None = None
    success: tuple | None = None  # Once its job has returned: the move, and the Additions that were not stored.

    @property
    def place(self):
        return self.client.session.place(0)


class Workflows(RuleBasedStateMachine):
    def __init__(self, connection, app, work):
        super().__init__()
        self.connection, self.keys, self.app, self.work = connection, connection.keys, app, work
        self.jobs, self.batches, self.fetched, self.calls = {}, [], [], []
        self.has_large = False
        connection.call("FLUSHALL")
        registry.beat(connection, "master", Entry(ttl=3600), Counts(), Counts(), {"busy": 0})

    def send(self, call, late=False):
        self.calls.append(call)
        if not late:
            call()

    @precondition(lambda self: self.calls)
    @rule(which=picks)
    def deliver_a_call_late_or_again(self, which):
        pick(which, self.calls[-8:])()

    def new_call(self, jobs, padding="", **options):
        job = Job(f"job {new_jid()}", **options)
        jobs.append(job)
        return self.work.using(jid=job.jid).bind(padding)

    @rule(size=sizes, is_chain=st.booleans(), duplicates=st.lists(picks, max_size=2))
    def start(self, size, is_chain, duplicates):
        batch, callbacks = Batch(), []
        calls = [self.new_call(batch.members, batch=batch, is_step=is_chain) for _ in range(size)]
        options = {name: self.new_call(callbacks, callback_of=batch) for name in ("then", "on_failure")}
        batch.id, batch.callbacks = new_jid(), dict(zip(options, callbacks, strict=True))
        self.batches.append(batch)
        taken = self.unfinished() + [job for job in self.jobs.values() if job.ending == "dead"]
        self.jobs |= {job.jid: job for job in batch.members + callbacks}
        for original in [pick(which, taken) for which in duplicates if taken and not is_chain]:
            batch.members.append(Duplicate(original, "failed" if original.ending else None))
            calls.append(self.work.using(jid=original.jid).bind(""))

        def call():
            given = {"id": batch.id, **options}
            return self.app.chain(*calls, **given) if is_chain else self.app.batch(calls, **given)

        assert not call().duplicate
        self.calls.append(call)

    @rule(admits=st.booleans(), runs_in_turn=st.booleans())
    def fetch(self, admits, runs_in_turn):
        """Each fetch has a session of its own, so a late call can name only that run."""
        client = SessionClient(Session(self.keys, "master", new_jid(), ["default"]), SCRIPT, PayloadLimits())
        client.open(self.connection, (), (), ())
        fetch = Fetch(client.session.prefix().encode(), [b"default"], 1, admits)
        reply = client.send(
            self.connection, client.next_exchange(NO_FETCH_YET if runs_in_turn else SIDE_BY_SIDE, fetch)
        )
        for text in reply.jobs:
            self.fetched.append(Fetched(client, b"default" if runs_in_turn else SIDE_BY_SIDE, Payload(text), False))
            if reply.admitted == "y":
                self.note_start(self.fetched[-1])

    def note_start(self, run):
        job, run.is_running = self.jobs[run.payload.jid], True
        assert not (job.must_not_start or job.ending)
        assert checkpoints.read(self.connection, job.jid) == job.checkpoint

    def unadmitted(self):
        return [run for run in self.fetched if not run.is_running]

    def running(self):
        return [run for run in self.fetched if run.is_running]

    @precondition(unadmitted)
    @rule(which=picks)
    def admit(self, which):
        run = pick(which, self.unadmitted())
        ask = Ask(run.place, "holder", Needs([], run.payload.jid, "work")), run.payload.text
        exchange = run.client.next_exchange(run.last_queue, NO_FETCH, asks=[ask])
        if run.client.send(self.connection, exchange).verdicts == ("go",):
            self.note_start(run)
        else:
            self.fetched.remove(run)

    def leave(self, run, move, ending=None, late=False, on_moved=None):
        """A move that is late may be overtaken by the master's, as after a crash."""
        job = self.jobs[run.payload.jid]

        def call():
            [answer] = moves.apply(self.connection, [move])
            if answer is Answer.MOVED:
                assert run in self.fetched
                assert ending == "succeeded" or not job.must_not_start
                job.may_end_as = {ending} if ending else job.may_end_as
                if on_moved:
                    on_moved()
            if run in self.fetched:
                self.fetched.remove(run)
            self.take_hook_jobs()

        self.send(call, late)

    @precondition(lambda self: self.fetched)
    @rule(which=picks, late=st.booleans())
    def crash(self, which, late):
        run = pick(which, self.fetched)
        self.leave(run, moves.move(run.place, run.payload, "front"), late=late)

    @precondition(running)
    @rule(which=picks, how=st.sampled_from(["retry", "dead", "discarded"]), late=st.booleans())
    def fail(self, which, how, late):
        run, is_skipped = pick(which, self.running()), how == "discarded"
        move = moves.move(run.place, run.payload, "nowhere" if is_skipped else how, is_skipped=is_skipped)
        if how == "retry":
            move = move._replace(new_text=run.payload.edited(edit=new_jid()))
        self.leave(run, move, None if how == "retry" else how, late)

    def add(self, run, adds, adds_again, large=1):
        """Large members take several steps to release. They are slow to check, so there are few."""
        job, made = self.jobs[run.payload.jid], []
        for size, is_inner in [] if job.callback_of else adds:
            batch, padding = (
                Batch(job.batch) if is_inner else job.batch,
                "x" * 600_000 * (large % 10 == 9 and not self.has_large),
            )
            self.has_large |= bool(padding)
            jobs = []
            calls = [self.new_call(jobs, padding, batch=batch) for _ in range(size)]
            then = self.new_call(jobs, batch=job.batch, callback_of=batch) if is_inner else None
            if is_inner:
                batch.members, batch.callbacks["then"] = jobs[:-1], jobs[-1]
            made.append(Addition(calls, then, [batch] if is_inner else jobs, jobs))
        again = job.stored if adds_again and run.added is None else []
        run.added = run.added or Added(run.payload.batch, job.jid)
        for each in again + made:
            run.added.add(self.app._client, each.calls, each.then)
        return made

    def send_additions(self, run, value):
        """Each of its requests may come again later."""

        def use(operation, argument):
            self.calls.append(partial(operation, self.connection, argument))
            return operation(self.connection, argument)

        point = Checkpoint(run.payload.jid, "work", run.payload.text, run.place, checkpoints.next_number(), value)
        is_stored, adds = run.added.send(use, point)
        assert is_stored
        return adds

    def count_additions(self, job, additions):
        for each in job.stored + additions:
            self.jobs |= {added.jid: added for added in each.jobs}
            job.batch.members += each.members

    @precondition(running)
    @rule(which=picks, adds=additions, adds_again=st.booleans())
    def add_and_checkpoint(self, which, adds, adds_again):
        if (run := pick(which, self.running())).success is None:
            job, made = self.jobs[run.payload.jid], self.add(run, adds, adds_again)
            job.checkpoint = b"%d" % checkpoints.next_number()
            self.send_additions(run, job.checkpoint)
            job.stored += made

    @precondition(running)
    @rule(which=picks, adds=additions, adds_again=st.booleans(), large=picks, late=st.booleans())
    def succeed(self, which, adds, adds_again=False, large=1, late=False):
        run = pick(which, self.running())
        if run.success is None:
            move = moves.success(run.place, run.payload.text, b"", run.payload)
            run.success = move, self.add(run, adds, adds_again, large)
            if run.added.unsent:
                move.how.adds = self.send_additions(run, b"")
        move, made = run.success
        self.leave(run, move, "succeeded", late, partial(self.count_additions, self.jobs[run.payload.jid], made))

    @precondition(running)
    @rule(which=picks)
    def succeed_in_an_exchange(self, which):
        """As most jobs do. It can only be repeated, since a clean-up would have ended its session first."""
        if (run := pick(which, self.running())).success:
            return
        self.fetched.remove(run)
        self.jobs[run.payload.jid].may_end_as = {"succeeded"}
        self.count_additions(self.jobs[run.payload.jid], [])
        settled = Settled(run.place, (), [(run.payload.text, b"", run.payload.jid, run.payload.header.token)], ())
        exchange = run.client.next_exchange(run.last_queue, NO_FETCH, settled=[settled])
        self.send(partial(run.client.send, self.connection, exchange))

    @precondition(running)
    @rule(which=picks, late=st.booleans())
    def checkpoint(self, which, late):
        run = pick(which, self.running())
        job, number = self.jobs[run.payload.jid], time.monotonic_ns() // 1000
        point = Checkpoint(job.jid, "work", run.payload.text, run.place, number, b"%d" % number)

        def call():
            assert checkpoints.write(self.connection, point) == (run in self.fetched)
            if run in self.fetched:
                job.checkpoint = b"%d" % max(number, int(job.checkpoint or 0))
                assert checkpoints.read(self.connection, job.jid) == job.checkpoint

        self.send(call, late)
        if late and which % 2:
            self.checkpoint(which, False)
            call()

    @rule()
    def promote(self):
        retry = places.of_set(self.keys, "retry")
        due = self.connection.call("ZRANGE", retry.key, 0, -1)
        moves.apply(self.connection, [moves.move_entry(retry, text, "back") for text in due])

    def unfinished(self):
        return [job for job in self.jobs.values() if job.was_seen and not job.ending]

    @precondition(unfinished)
    @rule(which=picks, running=st.booleans())
    def cancel(self, which, running):
        job = pick(which, self.unfinished())
        expected = running or not any(run.payload.jid == job.jid for run in self.running())
        assert self.app.handle(job.jid).cancel(running=running) == expected
        if expected:
            job.may_end_as, job.must_not_start = {"cancelled"}, True

    @precondition(lambda self: self.batches)
    @rule(which=picks, caller_dies=st.booleans())
    def cancel_a_batch(self, which, caller_dies):
        batch = pick(which, self.batches)
        was_running = not batch.has_ended
        batch.was_cancelled |= was_running
        if caller_dies:
            assert batches.begin_cancelling(self.connection, batch.id)[0] == was_running
        else:
            assert self.app.find_batch(batch.id).cancel() == was_running
            for job in self.unfinished():
                job.must_not_start |= bool(job.batch) and job.batch.is_in(batch)

    def work_left(self):
        return self.connection.call("ZRANGE", self.keys.batch_work, 0, -1)

    @precondition(work_left)
    @rule(which=picks)
    def housekeep(self, which):
        batches.advance(self.connection, pick(which, self.work_left()).decode())

    @rule(deletes_queue=picks, in_redis=st.booleans())
    def reap(self, deletes_queue, in_redis):
        if deletes_queue % 4 == 3:
            for text in self.connection.call("LRANGE", self.keys.queue + "default", 0, -1):
                self.jobs[Payload(text).jid].may_end_as = {"cancelled"}
            self.connection.call("DEL", self.keys.queue + "default")
        steps = reap_pass(self.connection, time.time(), 100, in_redis=in_redis)
        assert not any(lost.held_lock for step in steps for lost in step)

    def take_hook_jobs(self):
        queue = self.keys.queue + "default"
        for text in self.connection.call("LRANGE", queue, 0, -1):
            if text.startswith(b'{"class":"forkfetch.on_finish"'):
                self.connection.call("LREM", queue, 1, text)
                _, jid, outcome, _ = json.loads(text)["args"]
                job = self.jobs[jid]
                assert job.ending is None
                job.ending = "discarded" if job.may_end_as == {"discarded"} and outcome == "cancelled" else outcome
                is_dropped = job.batch and (job.batch.is_cancelled or (job.is_step and not job.was_seen))
                assert job.ending in job.may_end_as or (outcome == "cancelled" and is_dropped)

    def settle_duplicates(self):
        """Each takes its original's ending, unless the cancel of its own batch has reached it first."""
        for batch in self.batches:
            for position, member in enumerate(batch.members):
                if isinstance(member, Duplicate) and not member.counted_as:
                    is_pending = self.connection.call("ZCOUNT", self.keys.members + batch.id, position, position)
                    is_cancelled = batch.is_cancelled and not is_pending
                    member.counted_as = member.original.counted_as or ("failed" if is_cancelled else None)

    @invariant()
    def each_job_is_once_where_it_may_be(self):
        self.take_hook_jobs()
        self.settle_duplicates()
        call = self.connection.call
        lists = call("KEYS", self.keys.queue + "*") + call("KEYS", self.keys.working + "*")
        texts = [text for key in lists for text in call("LRANGE", key, 0, -1)] + call("ZRANGE", self.keys.retry, 0, -1)
        tombstones = {each.decode().partition("|")[0] for each in call("ZRANGE", self.keys.tombstones, 0, -1)}
        present = Counter(job.jid for job in map(Payload, texts) if job.header.token not in tombstones)
        assert set(present.values()) <= {1}
        for job in map(self.jobs.get, present):
            assert job.ending is None
            job.was_seen = True
        assert set(present) == {job.jid for job in self.unfinished()}
        dead = {job.jid for job in self.jobs.values() if job.ending == "dead"}
        assert set(map(bytes.decode, call("HKEYS", self.keys.records))) == set(present) | dead
        for job in self.jobs.values():
            if job.was_seen and (ended := job.callback_of):
                assert ended.has_ended
                fails = ended.has_failure or ended.was_cancelled
                assert job is ended.callbacks["on_failure" if fails else "then"]
            if job.was_seen and job.is_step:
                steps = job.batch.members
                assert all(step.ending == "succeeded" for step in steps[: steps.index(job)])
        for batch in self.batches:
            self.check_counts(batch)

    def check_counts(self, batch):
        status = batches.status(self.connection, batch.id)
        assert status.total == len(batch.members)
        out = [step for step in batch.members if getattr(step, "is_step", False) and step.was_seen and not step.ending]
        assert len(out) <= 1
        if not self.work_left():
            assert status.succeeded == sum(member.counted_as == "succeeded" for member in batch.members)
            assert status.pending == sum(not member.counted_as for member in batch.members)
            assert sum(job.was_seen for job in batch.callbacks.values()) == batch.has_ended
            assert batch.is_cancelled or status.failed == sum(each.counted_as == "failed" for each in batch.members)

    def teardown(self):
        """Whatever has happened, running what is left ends every batch."""
        self.each_job_is_once_where_it_may_be()
        while self.unfinished() or self.work_left() or self.connection.call("EXISTS", self.keys.queue + "default"):
            self.promote()
            self.fetch(True, True)
            for step, is_due in ((self.admit, self.unadmitted), (self.housekeep, self.work_left)):
                if is_due():
                    step(0)
                    self.each_job_is_once_where_it_may_be()
            if self.running():
                self.succeed(0, [])
            self.each_job_is_once_where_it_may_be()
        while self.fetched:
            self.admit(0)
        assert all(batch.has_ended for batch in self.batches)
        keys, dead = self.keys, {job.jid.encode() for job in self.jobs.values() if job.ending == "dead"}
        assert (
            set(self.connection.call("HKEYS", keys.records))
            == set(self.connection.call("HKEYS", keys.payloads))
            == dead
        )
        assert set(self.connection.call("KEYS", keys.checkpoint + "*")) <= {
            keys.checkpoint.encode() + jid for jid in dead
        }
        assert not self.connection.call("EXISTS", keys.tombstones, keys.cancelling, keys.open_batches)
        assert not self.connection.call("KEYS", keys.members + "*") + self.connection.call("KEYS", keys.result + "*")
        assert not self.connection.call("KEYS", keys.duplicates + "*")
        assert all(self.connection.call("TTL", key) > 0 for key in self.connection.call("KEYS", keys.batch + "*"))
        for entry in self.connection.call("ZRANGE", keys.dead, 0, -1):  # A dead job keeps what it has added.
            moves.apply(self.connection, [moves.move_entry(places.of_set(keys, "dead"), entry, "nowhere")])
        assert not self.connection.call("KEYS", keys.unreleased + "*") + self.connection.call("KEYS", keys.added + "*")


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.long)])
def test_every_batch_ends_once_and_every_ending_is_heard_once(server, seed):
    app = App(redis_url=server.url)
    work = app.job(name="work")(lambda padding: None)
    app.on_finish(print)
    settings = hypothesis.settings(
        max_examples=15, stateful_step_count=80, deadline=None, database=None,
        suppress_health_check=list(hypothesis.HealthCheck), phases=[hypothesis.Phase.generate],
    )  # fmt: skip
    with connect(server.url, timeout=30) as connection:
        run_state_machine_as_test(hypothesis.seed(seed)(lambda: Workflows(connection, app, work)), settings=settings)
    app._client.pool.close()
