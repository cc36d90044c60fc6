"""What Redis should hold and answer after each move of docs/protocol.md."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from forkfetch.protocol.exchange import Reply
from forkfetch.protocol.header import MUST_ASK, Header, Limit
from forkfetch.protocol.moves import Answer
from forkfetch.protocol.payloads import Lock, Payload
from tests.guarantees.model_lanes import Lanes, lane_of

QUEUES = ("a", "a:b")
SETS = ("schedule", "retry", "dead")
LIMIT = Limit("one at a time", 1)


class Job(NamedTuple):
    """Its `number` is its own, even if its jid is used again."""

    number: int
    jid: str
    token: str
    queue: str
    lock: Lock | None
    is_limited: bool
    must_ask: bool
    keeps_result: bool

    @property
    def needs_admission(self):
        return bool(self.token or self.is_limited)


@lru_cache(maxsize=4096)
def job_of(text):
    payload = Payload(text)
    header = payload.header or Header()
    needs = bool(header.limits), MUST_ASK in header.flags, bool(payload.result_ttl)
    return Job(payload.get("number", int), payload.jid, header.token, payload.queue, payload.lock, *needs)


@lru_cache(maxsize=4096)
def since_of(text):
    """The time that places it in a line. A job that has never waited has none here, and so is the newest."""
    return Payload(text).get("waiting_since", float) or math.inf


@dataclass
class Record:
    """`checkpoint` is the list that it came from, and its number."""

    token: str
    is_running: bool = False
    is_replaced: bool = False
    checkpoint: tuple[str, int] | None = None


@dataclass
class Session:
    last: int
    last_fetch: int
    in_fence: bool = True
    reply: Reply | None = None


class Store:
    """Lists are oldest first. A schedule is its version and its last tick. A holder has its session's name in front."""

    def __init__(self):
        self.queues = {queue: Lanes() for queue in QUEUES}
        self.sets = {name: [] for name in SETS}
        self.waiting = {queue: Lanes(lambda entry: entry[1]) for queue in QUEUES}
        self.tickets = {queue: {} for queue in QUEUES}  # By its text, whether each job was woken.
        self.lists, self.gone, self.fetch_order = {}, [], []
        self.records, self.results, self.tombstones, self.cancelling = {}, {}, set(), set()
        self.locks, self.schedules, self.sessions, self.beating = {}, {}, {}, set()
        self.permit, self.holders = None, set()
        self.limit_is_listed = False
        self.has_ticket_back = False  # Since the last wake, in the present script.

    def container(self, place):
        return self.sets[place.kind] if place.kind in SETS else self.lists.setdefault(place.key, [])

    def record_of(self, job):
        record = self.records.get(job.jid)
        return record if record and record.token == job.token else None

    def find(self, jid):
        """What holds the payload of that jid's record, and the payload."""
        for container in (*self.queues.values(), *self.waiting.values(), *self.sets.values(), *self.lists.values()):
            for text in container:
                if job_of(text).jid == jid and self.record_of(job_of(text)):
                    return container, text
        return None, None

    def state_of(self, jid):
        container, _ = self.find(jid)
        for name, state in zip(SETS, ("scheduled", "retrying", "dead"), strict=True):
            if container is self.sets[name]:
                return state
        return "running" if self.records[jid].is_running else "queued"

    def enqueue(self, text, *, is_named=False):
        """Returns the jid that keeps it out, or "" if it is in."""
        job = job_of(text)
        if is_named and (job.jid in self.records or job.jid in self.results):
            return job.jid
        lock = job.lock
        holder = lock and self.locks.get(lock.digest)
        is_running = holder and self.records[holder].is_running
        if holder and (lock.on_conflict != "replace" or (is_running and not lock.debounce)):
            return holder
        if lock and lock.debounce:
            self.sets["schedule"].append(text)
        else:
            self.queues[job.queue].add(text)
        if job.token:
            self.records[job.jid] = Record(job.token)
        if lock:
            self.locks[lock.digest] = job.jid
        if is_running:
            self.records[holder].is_replaced = True
        elif holder:
            self.end_early(holder)
        return ""

    def unlock(self, job):
        if job.lock and self.locks.get(job.lock.digest) == job.jid:
            del self.locks[job.lock.digest]

    def end(self, job, status):
        self.cancelling.discard(job.jid)
        if record := self.record_of(job):
            self.unlock(job)
            record.is_replaced = False
            if job.keeps_result:
                self.results[job.jid] = status
            if status != "dead":
                del self.records[job.jid]

    def give_up_ticket(self, text):
        for tickets in self.tickets.values():
            self.has_ticket_back |= tickets.pop(text, None) is not None

    def take_out(self, container, text):
        container.remove(text)
        self.give_up_ticket(text)
        self.gone.append(text)

    def end_early(self, jid, *, is_out_of_reach=False):
        container, text = self.find(jid)
        if is_out_of_reach or any(container is each for each in self.lists.values()):
            self.tombstones.add(job_of(text).token)
        else:
            self.take_out(container, text)
        self.end(job_of(text), "cancelled")

    def cancel(self, jid, running, is_out_of_reach):
        if jid not in self.records or self.state_of(jid) == "dead":
            return False
        if not self.records[jid].is_running:
            self.end_early(jid, is_out_of_reach=is_out_of_reach)
        elif running:
            self.cancelling.add(jid)
        else:
            return False
        return True

    def checkpoint(self, place, text, number):
        record = text in self.container(place) and self.record_of(job_of(text))
        if record and not (record.checkpoint and record.checkpoint[0] == place.key and record.checkpoint[1] >= number):
            record.checkpoint = place.key, number
        return bool(record)

    def is_behind(self, queue, text, least):
        """Whether a ticket of its lane is older, or a job of at least that priority has been woken."""
        lane = lane_of(text)
        return any(lane_of(each) == lane and since_of(each) < since_of(text) for each in self.tickets[queue]) or any(
            is_woken and lane_of(each).priority >= least
            for tickets in self.tickets.values()
            for each, is_woken in tickets.items()
        )

    def wake(self):
        """No line is ever late."""
        self.has_ticket_back = False
        firsts = [(queue, lanes.peek()) for queue, lanes in self.waiting.items() if lanes and self.permit is None]
        if firsts:
            queue, (_, text) = min(firsts, key=lambda first: (-lane_of(first[1][1]).priority, first[1][0]))
            if not self.is_behind(queue, text, lane_of(text).priority):
                self.waiting[queue].take(1)
                self.tickets[queue][text] = True
                self.return_in_order(self.queues[queue], text)
        self.limit_is_listed = any([*self.waiting.values(), *self.tickets.values()])

    @staticmethod
    def return_in_order(queue, text):
        entries = queue.add(text)
        entries.pop()
        older = takewhile(lambda each: since_of(each) < since_of(text), entries)
        is_newest = entries and since_of(entries[-1]) < since_of(text)
        entries.insert(len(entries) if is_newest else len([*older]), text)

    def wake_after_tickets(self):
        if self.has_ticket_back:
            self.wake()

    def free(self, holder, kept=None):
        if self.permit == holder and LIMIT.id not in (kept or ()):
            self.permit = None
            self.wake()
        if kept is None:
            self.holders.discard(holder)

    def is_out_of_turn(self, queue, text):
        lane, waiters = lane_of(text), self.waiting[queue].entries
        least = lane.priority + (since_of(text) < math.inf)
        return (
            any(since < since_of(text) for since, _ in waiters.get(lane, ()))
            or self.is_behind(queue, text, least)
            or any(
                each.priority >= least for lanes in self.waiting.values() for each in [*lanes.turns(), *lanes.entries]
            )
        )

    def take_permit(self, queue, text, holder):
        if self.limit_is_listed if self.permit == holder else self.permit or self.is_out_of_turn(queue, text):
            return 0
        self.permit = holder
        self.holders.add(holder)
        return "go"

    def drop_if_ended(self, container, text, *, would_run_again):
        job = job_of(text)
        record = self.record_of(job)
        if job.token in self.tombstones:
            self.tombstones.remove(job.token)
            answer = Answer.GONE
        elif job.jid in self.cancelling or (would_run_again and record and record.is_replaced):
            answer = Answer.CANCELLED if job.jid in self.cancelling else Answer.REPLACED
            self.end(job, "cancelled")
        else:
            return None
        self.take_out(container, text)
        return answer

    def move(self, source, text, to, new, *, since=None, relocks=True):
        """`to` is a Destination, or else the status of a job that goes nowhere."""
        container, job = self.container(source), job_of(text)
        is_ending = to in ("dead", "succeeded", "cancelled", "expired")
        if text not in container:
            return Answer.GONE
        dropped = None if to == "succeeded" else self.drop_if_ended(container, text, would_run_again=not is_ending)
        if dropped is not None:
            return dropped
        if source.kind == "dead" and is_ending:
            self.take_out(container, text)
            self.records.pop(job.jid, None)
            return Answer.MOVED
        if source.kind == "dead":
            if job.lock and self.locks.setdefault(job.lock.digest, job.jid) != job.jid:
                return Answer.LOCKED
            self.results.pop(job.jid, None)
        elif relocks and not is_ending and source.kind == "working" and job.lock and job.lock.ends_at_start:
            self.locks.setdefault(job.lock.digest, job.jid)
        container.remove(text)
        if not (to == "front" and new == text):
            self.give_up_ticket(text)
        if record := self.record_of(job):
            record.is_running = False
        self.put(new, to, source, since)
        if to == "front" and source.kind == "working" and self.limit_is_listed and since_of(new) < math.inf:
            self.tickets[source.queue].setdefault(new, False)
        if is_ending:
            self.end(job, to)
        return Answer.MOVED

    def put(self, text, to, source, since):
        queue = source.queue or job_of(text).queue
        if to == "waiting":
            self.waiting[queue].add((since, text)).sort()
            self.wake()
        elif to in ("front", "back"):
            self.queues[queue].add(text, front=to == "front", keeps_turn=source.kind == "working")
        else:
            self.sets.get(to, self.gone).append(text)

    def acknowledge(self, place, text):
        if text in self.container(place):
            self.take_out(self.container(place), text)
            if self.record_of(job_of(text)):
                self.end(job_of(text), "succeeded")

    def ask(self, place, text, holder):
        job = job_of(text)
        if text not in self.container(place):
            return "gone"
        if self.drop_if_ended(self.container(place), text, would_run_again=True) is not None:
            queue = self.queues[place.queue]
            while (front := queue.entries.get(lane_of(text))) and job_of(front[0]).token in self.tombstones:
                self.tombstones.remove(job_of(front[0]).token)
                self.gone.append(front[0])
                queue.remove(front[0])  # Its ticket is left for a housekeeper.
            return "gone"
        verdict = self.take_permit(place.queue, text, holder) if job.is_limited else "go"
        if verdict == "go":
            self.give_up_ticket(text)
        if verdict == "go" and job.token:
            self.record_of(job).is_running = True
            if job.lock and job.lock.ends_at_start:
                self.unlock(job)
        return verdict

    def fetch(self, places, most, room):
        """Returns the turn, the jobs and their kinds. Limited jobs run as coroutines."""
        kinds = []

        def fits(text):
            kind = "c" if job_of(text).is_limited else "t"
            if has_room := kinds.count(kind) < room[kind]:
                kinds.append(kind)
            return has_room

        for turn, place in enumerate(places):
            if jobs := self.queues[place.queue].take(most, fits if room else bool):
                self.container(place).extend(jobs)
                self.fetch_order = [text for text in self.fetch_order if text not in jobs] + jobs
                return turn, jobs, "".join(kinds)
        return 0, [], ""

    def admit_fetched(self, queue, texts, holders, *, run_in_turn):
        """Returns a letter for each job. `holders` has the one that each would take its permit as."""
        letters = ""
        for text, holder in zip(texts, holders, strict=False):
            job, letter = job_of(text), "n"
            if job.needs_admission and not job.must_ask:
                if job.token in self.tombstones:
                    pass
                elif not job.is_limited:
                    letter = "y"
                elif not (run_in_turn and letters.strip("p")) and self.take_permit(queue, text, holder) == "go":
                    letter = "p"
                    self.give_up_ticket(text)
                if job.is_limited and letter == "n" and since_of(text) < math.inf:
                    self.tickets[queue].setdefault(text, False)
                    self.limit_is_listed = True
            if letter != "n" and job.token:
                self.record_of(job).is_running = True
            letters += letter
        return letters if any(Payload(text).header for text in texts) else ""

    def open(self, name, number):
        if name in self.sessions and self.sessions[name].last >= number:
            return self.sessions[name].in_fence
        if is_beating := name.rpartition(":")[0] in self.beating:
            self.sessions[name] = Session(number, number)
        return is_beating

    def allows(self, guard):
        def last_fetch(each):
            session = self.sessions.get(f"{each.identity}:{each.serial}")
            return str(session.last_fetch) if session else ""

        return guard.silent not in self.beating and all(last_fetch(each) == each.last_fetch for each in guard.sessions)

    def holders_of(self, name):
        return {holder.rpartition("/")[2] for holder in self.holders if holder.startswith(f"{name}/")}

    def lists_of(self, name):
        """Those that hold jobs, of the session or the master with that name."""
        return {key: texts for key, texts in self.lists.items() if texts and (f":{name}:" in key or f":{name}/" in key)}

    def sessions_of(self, name):
        return [each for each in self.sessions if name in (each, each.rpartition(":")[0])]

    def fence_off(self, name):
        for each in self.sessions_of(name):
            self.sessions[each].in_fence = False

    def forget(self, name):
        """A session, or all those of a master. Returns whether it could."""
        if self.lists_of(name):
            return False
        for each in self.sessions_of(name):
            del self.sessions[each]
            for holder in self.holders_of(each):
                self.free(f"{each}/{holder}")
        return True
