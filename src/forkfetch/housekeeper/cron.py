"""Enqueues the ticks of schedules. Every housekeeper tries each tick, and Redis lets one of them through."""

import math
from collections.abc import Callable
from functools import partial

import msgspec

from forkfetch.api.definition import Definition
from forkfetch.api.schedules import ON_TIME_SECONDS, Interval, Timing, read_timing
from forkfetch.logs.logger import log
from forkfetch.producer import scheduling
from forkfetch.producer.client import Client, Using
from forkfetch.protocol import crons, schedule, schedules
from forkfetch.protocol.enqueue import MAX_CHUNK, EnqueueOptions, PreparedJob, ScheduleTick, enqueue, enqueue_each
from forkfetch.protocol.payloads import Payload
from forkfetch.protocol.schedules import Record, Template
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError
from forkfetch.system.duties import DutyFailed
from forkfetch.system.process_context import ProcessContext

_STEP = 100
_PAUSE_AFTER_FAILURE = 5


def _for_tick(name: str, prepare: Callable[[], PreparedJob], tick: float, now: float) -> PreparedJob | None:
    if now - tick > ON_TIME_SECONDS:
        log.info("%s missed a tick %d s ago, and runs once now.", name, now - tick)
    try:
        job = prepare()
    except Exception:
        log.exception("A tick of %s could not be enqueued.", name)
        return None
    job.options = job.options or EnqueueOptions(job.queue, job.jid, "")
    job.options.tick = tick
    return job


def _log_skipped(name: str, holder: bytes) -> None:
    log.info("A tick of %s was skipped: jid=%s holds its unique lock.", name, holder.decode())


class Cron:
    """A schedule that the app's code declares."""

    def __init__(self, client: Client, job: Definition, timing: Timing) -> None:
        self.client = client
        self.job = job
        self.timing = timing
        self.field = crons.field(job.name, timing.expression, timing.tz)
        self.due_at: float = 0
        self.template: Template | None = None

    def fire(self, connection: Connection, now: float) -> None:
        name, options = self.job.name, Using(self.job.queue)
        last = schedule.last_tick(connection, self.field, is_exact=isinstance(self.timing, Interval))
        ticks = self.timing.due(last, now)
        for tick in ticks:
            job = _for_tick(name, partial(self.client.prepare, self.job, options, (), {}), tick, now)
            if job is not None and job.options is not None:
                job.options.cron = self.field
                if holder := enqueue(connection, [job])[0]:
                    _log_skipped(name, holder)
        self.due_at = self.timing.next_after(max([last, *ticks]))
        # For operators, who list it and run it by hand. After the first time, only in case Redis has lost it.
        template = self.template or scheduling.template(
            self.client, self.job, options, self.job.arguments.encode((), {})
        )
        crons.declare(connection, name, self.timing.expression, self.timing.tz, template, not self.template)
        self.template = template


class RetiredCrons:
    """Notes, once, which schedules are no longer in the code. It is only for operators."""

    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        self.due_at = 0.0

    def step(self, connection: Connection) -> None:
        crons.retire_others(connection, self.context.crons, self.context.jobs, self.context.queues.names)
        self.due_at = math.inf


class Schedules:
    """Those that are set at run time. Only the ones that are due are read."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def fire_due(self, connection: Connection, now: float) -> None:
        """One step. A schedule that fails is put off, and holds up no other."""
        due = schedules.due(connection, now, _STEP)
        jobs: list[tuple[str, Record, PreparedJob]] = []
        failures: dict[str, tuple[str | None, object]] = {}
        for name, record in zip(due, schedules.read(connection, due), strict=True):
            if record is None:
                schedules.put_off(connection, name, None, now + ON_TIME_SECONDS)
            elif len(jobs) < MAX_CHUNK:
                try:
                    jobs += ((name, record, job) for job in self._ticks(connection, name, record, now))
                except ValueError as error:  # This host lacks its time zone.
                    failures[name] = record.version, error
        outcomes: dict[int, bytes | StoreError] = {}
        enqueue_each(connection, [job for _, _, job in jobs[:MAX_CHUNK]], outcomes)
        for position, outcome in outcomes.items():
            name, record, _ = jobs[position]
            if isinstance(outcome, StoreError):
                failures[name] = record.version, outcome
            elif outcome:
                _log_skipped(name, outcome)
        for name, (version, _) in failures.items():
            schedules.put_off(connection, name, version, now + _PAUSE_AFTER_FAILURE)
        if failures:
            name, (_, failure) = next(iter(failures.items()))
            raise DutyFailed(f"the schedule {name}: {failure}")

    def _ticks(self, connection: Connection, name: str, record: Record, now: float) -> list[PreparedJob]:
        timing, jobs = read_timing(record.expression, record.tz), []
        ticks = timing.due(record.last, now)
        for tick in ticks:
            job = _for_tick(name, partial(self._prepare, record.job), tick, now)
            if job is not None and job.options is not None:
                job.options.schedule = ScheduleTick(name, record.version, self._next(timing, tick))
                jobs.append(job)
        if not jobs:
            schedules.put_off(connection, name, record.version, self._next(timing, max([record.last, *ticks])))
        return jobs

    @staticmethod
    def _next(timing: Timing, last: float) -> float:
        return min(timing.next_after(last), 2.0**40)  # JSON has no infinity.

    def _prepare(self, template: Template) -> PreparedJob:
        """By today's code if this app has the job, so that a deploy which changes its options changes them here too."""
        registry = self._client.registry
        if (definition := registry.jobs.get(template.options.name)) is None:
            return template.new_job()
        texts = Payload(bytes(template.payload)).argument_texts(registry.payload_limits)
        try:
            args, kwargs = definition.arguments.decode_parts(*texts)
        except TypeError:  # They no longer fit. It fails in a worker, where it is retried and can be seen.
            return template.new_job()
        options = msgspec.convert({"queue": definition.queue} | template.chosen, Using)
        return self._client.prepare(definition, options, args, kwargs)
