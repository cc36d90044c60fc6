"""Both kinds of worker for the model: what each remembers, what it sends, and what the store should answer."""

from dataclasses import dataclass
from functools import partial
from itertools import count, groupby

from msgspec.structs import replace

from forkfetch.protocol import moves
from forkfetch.protocol.exchange import (
    NO_FETCH_YET,
    SIDE_BY_SIDE,
    Ask,
    Fetch,
    Refund,
    Reply,
    Settled,
    fetch_holder,
    script_for,
)
from forkfetch.protocol.limits import Needs, Version, Wait
from forkfetch.protocol.payloads import Payload, PayloadLimits
from forkfetch.protocol.places import Place
from forkfetch.protocol.session_client import SessionClient
from forkfetch.system._table import HeldJob, Mark, hash_of
from tests.guarantees.model_store import LIMIT, QUEUES, job_of

SCRIPT = script_for(PayloadLimits(), ["limited"])
SCRIPT = SCRIPT.with_constants(**SCRIPT._constants, LEAST_ALLOWANCE=2**40)  # So that a full Redis paces no fetch.
RESULT = b'"its result"'

_clock = count(1)


def planned_move(store, source, text, to):
    """A move, and the function that makes it in the store."""
    job, since = Payload(text), next(_clock)
    marks = {"waiting_on": LIMIT.id, "waiting_since": since} if to == "waiting" else {}
    new = job.edited(edit=since, **marks)
    wait = Wait(LIMIT, since, Version("a", 1)) if to == "waiting" else None
    status = to if to in ("cancelled", "expired") else None
    move = moves.move(source, job, "nowhere" if status else to, text=new, wait=wait, status=status)
    return move, partial(store.move, source, text, to, new, since=since)


@dataclass(eq=False)
class Row:
    """A job that `is_in_doubt` may have left its list, or lost its permit, without its worker's knowledge."""

    text: bytes
    place: Place
    list_number: int
    fetched_at: int
    may_start: bool
    holder: str | None
    is_in_doubt: bool
    mark: Mark = Mark.UNSTARTED
    sent_in: int = 0

    @property
    def result(self):
        return RESULT if job_of(self.text).keeps_result else b""

    def as_held(self):
        where = QUEUES.index(self.place.queue), self.list_number
        times = self.sent_in, self.fetched_at
        return HeldJob(job_of(self.text).number, self.mark, hash_of(self.text), *where, *times, result=self.result)


class Worker:
    """It `runs_in_turn`, or else side by side. `unanswered` is the exchange that it must send again."""

    def __init__(self, store, session, *, runs_in_turn):
        self.store, self.session, self.runs_in_turn = store, session, runs_in_turn
        self.client = SessionClient(session, SCRIPT, PayloadLimits())
        self.rows, self.holders, self.unanswered = [], set(), None
        self.last_place, self.fetch_number, self.list_number = None, 0, 0

    def table(self):
        return [row.as_held() for row in self.rows]

    def in_hand(self):
        return [row for row in self.rows if row.mark in (Mark.UNSTARTED, Mark.RUNNING) and not row.sent_in]

    def finish(self, most):
        """Run the first jobs that may start."""
        for row in self.in_hand()[:most]:
            if row.may_start:
                row.mark = Mark.DONE
            elif self.runs_in_turn:
                break

    def kept_at_opening(self):
        return [row for row in self.rows if row.mark == Mark.RUNNING or not self.runs_in_turn]

    def give_up_permits(self):
        for row in self.rows:
            row.may_start, row.holder = row.may_start and not row.holder, None

    def open(self, connection):
        """The exchange that is unanswered may have moved any job that it names."""
        kept, asker = self.kept_at_opening(), self.unanswered and self.unanswered.asker
        for row in kept:
            row.is_in_doubt, row.sent_in = row.is_in_doubt or bool(row.sent_in) or row is asker, 0
        self.client.is_open, self.unanswered, self.last_place = False, None, None
        if self.runs_in_turn:
            self.give_up_permits()
        else:
            self.list_number += 1
        self.holders = {row.holder for row in kept if row.holder}
        self.client.open(connection, self.table() * self.runs_in_turn, [row.as_held() for row in kept], self.holders)
        self.rows = kept


class Errand:
    """One exchange. It reports the jobs that are done, moves one `to` somewhere, has one ask to start, and fetches."""

    def __init__(self, worker, *, moved=None, to=None, asker=None, most=0, order=(), admits=False, room=None):
        self.worker, self.store, self.name = worker, worker.store, worker.session.name
        self.number, self.list_number, self.last_place = worker.client.number + 1, worker.list_number, worker.last_place
        self.asker, self.ask_holder = asker, f"{self.number}.ask"
        self.places = [worker.session.place(position, self.list_number) for position in order]
        prefix, names = worker.session.prefix(self.list_number).encode(), [QUEUES[at].encode() for at in order]
        self.fetch = Fetch(prefix, names, most, admits, None if worker.runs_in_turn else room)

        done = [row for row in worker.rows if row.mark == Mark.DONE]
        self.is_all_done = worker.runs_in_turn and bool(done and self.last_place) and done == worker.rows
        self.leaving = worker.rows[:] if worker.runs_in_turn and order else done + [moved] * bool(moved)
        self.refunds = [moved.holder] if to == "expired" and moved.holder else []
        self.frees = sorted(self._give_up_permits() - set(self.refunds))
        for row in self.leaving:
            row.sent_in = self.number
        if asker:
            asker.mark = Mark.RUNNING
        self.move = moved and planned_move(self.store, moved.place, moved.text, to)
        rows = sorted(done + [moved] * bool(moved), key=lambda row: row.place.key)
        self.settled = [self._settled(place, [*some], moved) for place, some in groupby(rows, lambda row: row.place)]

        in_turn = self.last_place.queue.encode() if self.last_place else NO_FETCH_YET
        self.exchange = worker.client.next_exchange(
            in_turn if worker.runs_in_turn else SIDE_BY_SIDE,
            self.fetch,
            is_all_done=self.is_all_done,
            refunds=[Refund.of_fetched(holder, moved.text) for holder in self.refunds],
            asks=[self._ask()] if asker else [],
            frees=self.frees,
            settled=self.settled,
        )

    def _give_up_permits(self):
        worker = self.worker
        if not worker.runs_in_turn:
            return {row.holder for row in self.leaving if row.holder}
        worker.give_up_permits()
        return set(worker.holders)

    def _settled(self, place, rows, moved):
        done = [row for row in rows if row is not moved]
        plain = [] if self.is_all_done else [row.text for row in done if not job_of(row.text).token]
        succeeded = [(row.text, row.result, job.jid, job.token) for row in done if (job := job_of(row.text)).token]
        return Settled(place, plain, succeeded, [self.move[0]] if moved in rows else [])

    def _ask(self):
        job = job_of(self.asker.text)
        unlock = job.lock.digest if job.lock and job.lock.ends_at_start else None
        needs = Needs([LIMIT] * job.is_limited, job.jid, "job", unlock=unlock)
        return Ask(self.asker.place, self.ask_holder, needs), self.asker.text

    def _holder_at(self, position):
        return fetch_holder(self.number, 0 if self.worker.runs_in_turn else position)

    def expected(self):
        """Make it in the store. Returns the reply, or None for a refusal."""
        session = self.store.sessions.get(self.name)
        if not (session and session.in_fence):
            return None
        if self.number == session.last + 1:
            session.last, session.reply = self.number, self._act()
            session.last_fetch = self.number if self.places else session.last_fetch
        if self.number != session.last:
            return None
        if session.reply.jobs and self.worker.unanswered is not self:  # Its master may have moved some since.
            left = self.store.container(self.places[session.reply.source])
            return replace(session.reply, jobs=left[-len(session.reply.jobs) :])
        return session.reply

    def _act(self):
        store, reply, runs_in_turn = self.store, Reply(), self.worker.runs_in_turn

        def answer_ask():
            if self.asker:
                reply.verdicts = (store.ask(self.asker.place, self.asker.text, f"{self.name}/{self.ask_holder}"),)

        store.has_ticket_back = False
        for holder in self.refunds:
            store.free(f"{self.name}/{holder}")
        if not runs_in_turn:
            answer_ask()
        for holder in self.frees:
            store.free(f"{self.name}/{holder}")
        for place, plain, succeeded, made in self.settled:
            for text in (
                store.container(place)[:] if self.is_all_done else [*plain, *(success[0] for success in succeeded)]
            ):
                store.acknowledge(place, text)
            if made:
                reply.answers = (self.move[1](),)
        if runs_in_turn:
            answer_ask()
        store.wake_after_tickets()
        if self.places:
            for text in store.container(self.last_place)[::-1] if runs_in_turn and self.last_place else ():
                store.move(self.last_place, text, "front", text, relocks=False)
            reply.source, reply.jobs, reply.kinds = store.fetch(self.places, self.fetch.most, self.fetch.room)
        if self.fetch.admits and reply.jobs:
            holders = [f"{self.name}/{self._holder_at(at)}" for at in range(len(reply.jobs))]
            queue = self.places[reply.source].queue
            reply.admitted = store.admit_fetched(queue, reply.jobs, holders, run_in_turn=runs_in_turn)
            if reply.admitted:
                store.wake_after_tickets()
        return reply

    def take(self, reply):
        """The worker has its answer."""
        worker = self.worker
        worker.unanswered, worker.rows = None, [row for row in worker.rows if row not in self.leaving]
        worker.holders -= {*self.frees, *self.refunds}
        if reply.verdicts == ("gone",):
            worker.rows.remove(self.asker)
        elif reply.verdicts == ("go",):
            self.asker.may_start = True
            self.asker.holder = self.ask_holder if job_of(self.asker.text).is_limited else None
        if self.places:
            worker.fetch_number, now, held = self.number, next(_clock), [row.text for row in worker.rows]
            for at, text in enumerate(reply.jobs):
                letter, worker.last_place = reply.admitted[at : at + 1] or "n", self.places[reply.source]
                may_start = letter != "n" or not job_of(text).needs_admission
                may_start &= letter == "p" or b'"waiting_on"' not in text  # It asks, and so gives up its ticket.
                holder = self._holder_at(at) if letter == "p" else None
                worker.rows.append(Row(text, worker.last_place, self.list_number, now, may_start, holder, text in held))
        worker.holders |= {row.holder for row in worker.rows if row.holder}
