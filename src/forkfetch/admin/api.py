"""Admin: everything that forkfetchctl and the dashboard can do."""

from collections.abc import Iterable, Iterator
from itertools import islice

from forkfetch.admin import (
    batches,
    changes,
    doctor,
    error_groups,
    formatting,
    history,
    jsonl,
    listing,
    locks,
    lookup,
    overview,
    schedules,
)
from forkfetch.admin.batches import BatchInfo, MemberInfo
from forkfetch.admin.changes import Changes, Progress
from forkfetch.admin.error_groups import ErrorGroup, Failed
from forkfetch.admin.filters import PARTS, Filter, Part
from forkfetch.admin.finding import Finding
from forkfetch.admin.history import Period, Stats
from forkfetch.admin.job_info import JobInfo, State
from forkfetch.admin.listing import Page
from forkfetch.admin.locks import LockInfo
from forkfetch.admin.lookup import EndedJob
from forkfetch.admin.overview import Overview
from forkfetch.admin.paging import once_each, paged
from forkfetch.admin.queries import repairs
from forkfetch.admin.schedules import CronInfo, ScheduleInfo
from forkfetch.api.context import call_enqueue_hooks
from forkfetch.api.registry import JobRegistry
from forkfetch.api.values import own_name, queue_name, whole_number
from forkfetch.errors import DuplicateJob, EnqueueError
from forkfetch.producer import filling
from forkfetch.producer.client import Client
from forkfetch.protocol import checkpoints, stats
from forkfetch.protocol.schedules import remove as remove_schedule
from forkfetch.protocol.stats import LimitInfo
from forkfetch.redis.choices import RedisChoice
from forkfetch.redis.credentials import Credentials

_STEP = 200


class Admin:
    """Without a URL it looks where an App does. It connects at first use, and threads may share it.

    Trouble with Redis raises a ForkfetchError, and a bad argument a ValueError.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        namespace: str | None = None,
        credentials: Credentials | str | None = None,
    ) -> None:
        self._client = Client(JobRegistry(), call_enqueue_hooks)
        self._client.redis = RedisChoice().changed(redis_url, namespace, credentials)
        self._pool = self._client.pool

    def __enter__(self) -> "Admin":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pool.close()

    def status(self) -> Overview:
        return self._pool.read(overview.overview)

    def stats(
        self, period: Period = "24h", *, until: float | None = None, name: str | None = None, queue: str | None = None
    ) -> Stats:
        """The history of the `period` before `until`, or before now."""
        return self._pool.read(history.read, period, until, (name or "").strip(), (queue or "").strip())

    def jobs(
        self,
        state: State | None = None,
        *,
        queue: str | None = None,
        name: str | None = None,
        search: str | None = None,
        jids: Iterable[str] | None = None,
        fair_key: str | None = None,
        text: str | None = None,
        within: Iterable[Part] = PARTS,
        error_class: str | None = None,
    ) -> list[JobInfo]:
        """Every job that meets all the conditions, in no set order.

        `search` looks anywhere in a payload, and `text` only `within` the parts that a person reads.
        """
        if isinstance(jids, str):
            raise TypeError(f"jids must be a list, such as [{jids!r}].")
        given = None if jids is None else frozenset(jids)
        wanted = Filter(queue, name, search, given, fair_key, text, tuple(within), error_class)
        find = listing.matches if jids is None else lookup.by_jid
        return self._pool.read(lambda redis: listing.with_flags(redis, list(find(redis, state, wanted))))

    def job(self, jid: str) -> JobInfo | None:
        """A tracked job is looked up, and any other takes a search of the backlog."""
        return self._pool.read(lookup.first, jid)

    def ended_job(self, jid: str) -> EndedJob | None:
        """How a job ended, for as long as its `result_ttl` keeps that."""
        return self._pool.read(lookup.ended, jid.strip())

    def checkpoint(self, jid: str) -> str | None:
        """The JSON that a job last saved."""
        saved = self._pool.read(checkpoints.read, jid.strip())
        return None if saved is None else formatting.value(saved)

    def page(
        self,
        state: State,
        *,
        queue: str | None = None,
        name: str | None = None,
        search: str | None = None,
        fair_key: str | None = None,
        text: str | None = None,
        within: Iterable[Part] = PARTS,
        error_class: str | None = None,
        offset: int = 0,
        cursor: str | None = None,
        limit: int = 50,
    ) -> Page:
        """The next to run first, or the last to die. A search stops after half a second, so go on from its `cursor`."""
        if whole_number(offset, "offset", least=0) and cursor:
            raise ValueError("Give an offset or a cursor, not both.")
        wanted = Filter(queue, name, search, None, fair_key, text, tuple(within), error_class)
        return self._pool.read(listing.page, state, wanted, cursor or offset, whole_number(limit, "limit", least=1))

    def error_groups(self, state: Failed = "dead") -> list[ErrorGroup]:
        """The dead or retrying jobs by name and error class, the largest group first. It reads every one."""
        return self._pool.read(error_groups.tally, state).groups

    def retry(self, jobs: Iterable[JobInfo], *, progress: Progress | None = None) -> Changes:
        """Queue dead, retrying or scheduled jobs now. `progress` is told how many more have been dealt with."""
        return changes.summed(changes.retry(self._pool, jobs), progress)

    def delete(self, jobs: Iterable[JobInfo], *, progress: Progress | None = None, hook_jobs: bool = False) -> Changes:
        """Delete jobs that are not running, and free their locks. Hook jobs that have yet to run need `hook_jobs`."""
        return changes.summed(changes.delete(self._pool, jobs, hook_jobs), progress)

    def cancel(self, jid: str) -> bool:
        """End a job that is waiting, or stop one that is running. False if there is no such job."""
        jid = own_name(jid, "jid")
        if jid != jid.lower() and (found := self.job(jid)):  # It may be a generated one, in capitals.
            jid = found.jid
        return self._client.cancel(jid, True)

    def batches(self, *, ended: bool = False) -> Iterator[BatchInfo]:
        """The open ones, oldest first, or those that ended in the last day, latest first. They are read as you go."""
        return paged(self._pool, batches.step, ended)

    def batch(self, id: str) -> BatchInfo | None:
        return self._pool.read(batches.find, own_name(id, "id"))

    def pending_members(self, id: str) -> Iterator[MemberInfo]:
        """What a batch is waiting for, in order. They are read as you go, so one that moves meanwhile may be missed."""
        return batches.pending_members(self._pool, own_name(id, "id"))

    def cancel_batch(self, id: str) -> bool:
        """Stop every member, running ones too. False if the batch is not open."""
        return filling.cancel(self._client, own_name(id, "id"))

    def delete_batch(self, id: str) -> bool:
        """Free an ended batch's record and results, even on a full Redis. False if it is open, or there is none."""
        return self._pool.use(batches.delete, own_name(id, "id"))

    def enqueue_lines(self, lines: Iterable[bytes | str], *, queue: str = "default") -> list[str]:
        """Enqueue JSON lines, if all are good, and return the jids. `queue` is for lines that name none."""
        jobs = jsonl.read_lines(lines, queue)
        for at in range(0, len(jobs), _STEP):
            try:
                self._client.submit(jobs[at : at + _STEP])
            except EnqueueError as cause:
                head = f"The first {at:,} of {len(jobs):,} jobs are in. As for the next ones: " if at else ""
                error = EnqueueError(f"{head}{cause}")
                error.enqueued = at
                raise error from None
        return [job.jid for job in jobs]

    def pause(self, queue: str) -> bool:
        """Have every master stop fetching from a queue. False if it was paused already."""
        return self._pool.use(repairs.set_paused, queue_name(queue), True)

    def resume(self, queue: str) -> bool:
        """False if it was not paused."""
        return self._pool.use(repairs.set_paused, queue_name(queue), False)

    def locks(self, *, offset: int = 0) -> Iterator[LockInfo]:
        """The unique locks, read as you go."""
        found = once_each(paged(self._pool, locks.step, ""), lambda lock: lock.digest)
        return islice(found, whole_number(offset, "offset", least=0), None)

    def release_locks(self, locks: Iterable[LockInfo]) -> int:
        """Let duplicates of these locks' jobs in. Returns how many were still held by the same job."""
        held = [(lock.digest, lock.jid) for lock in locks]
        return sum(self._pool.use(repairs.break_locks, held[at : at + _STEP]) for at in range(0, len(held), _STEP))

    def limits(self, *, offset: int = 0) -> Iterator[LimitInfo]:
        """The limits that jobs are waiting on, read as you go."""
        ids = self._pool.read(stats.limit_ids)[whole_number(offset, "offset", least=0) :]
        steps = (ids[at : at + _STEP] for at in range(0, len(ids), _STEP))
        return (limit for step in steps for limit in self._pool.read(stats.limits, step))

    def crons(self) -> list[CronInfo]:
        """The schedules that are in the code, soonest first."""
        return self._pool.read(schedules.cron_infos)

    def schedules(self) -> Iterator[ScheduleInfo]:
        """Those in the code and then the others, each soonest first. They are read as you go."""
        return schedules.listed(self._pool)

    def schedule(self, name: str) -> ScheduleInfo | None:
        return self._pool.read(schedules.find, name.strip())

    def run_schedule(self, name: str) -> str | None:
        """Enqueue one more of its jobs, and give the jid. None if there is no such schedule, or a lock keeps it out."""
        if (template := self._pool.read(schedules.template, name.strip())) is None:
            return None
        job = template.new_job()
        try:
            return None if self._client.submit([job])[0] else job.jid
        except DuplicateJob:
            return None

    def unschedule(self, name: str) -> bool:
        """False if `app.schedule` has set none of that name."""
        return self._pool.use(remove_schedule, name.strip())

    def doctor(self) -> list[Finding]:
        return self._pool.read(doctor.examine)

    def delete_results(self) -> int:
        """Make room by deleting the result of every job that has ended. Batches keep theirs. Returns how many."""
        return self._pool.use(repairs.delete_results)

    def requeue_orphans(self) -> int:
        """Empty the working lists that no master owns onto the front of their jobs' queues. Returns how many."""
        return self._pool.use(changes.requeue_orphans)
