"""Enqueues the ticks of schedules. Every housekeeper tries each tick, and Redis lets one of them through."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec

from forkfetch.api.schedules import OVERDUE_SECONDS, read_timing
from forkfetch.logs.logger import log
from forkfetch.producer import scheduling
from forkfetch.producer.client import Client, Using
from forkfetch.protocol import schedules
from forkfetch.protocol.enqueue import PreparedJob
from forkfetch.protocol.payloads import Payload
from forkfetch.protocol.schedules import StoredSchedule, Template, Tick
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError
from forkfetch.system.duties import DutyFailed

_MOST_SCHEDULES = 100  # In one step.
_MOST_TICKS = 1000
_PAUSE_AFTER_FAILURE = 5


class Schedules:
    """Redis says which run-time schedules are due. Each housekeeper keeps the time for those that its code declares."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._declared = scheduling.declared_ids(client.registry)
        self._due_at: dict[str, float] = {}  # By the name of each declared schedule that this process has stored.

    def duties(self, now: float, run_time_due: float) -> Iterator[tuple[str, float, Callable[[Connection], None]]]:
        """The name of each duty, the seconds until it is due, and its next step."""
        yield "firing schedules", run_time_due - now, partial(self.fire_due, now=now)
        for name in self._declared:
            wait = self._due_at.get(name, now) - now
            yield f"the schedule {name}", wait, partial(self.fire_declared, name=name, now=now)

    def fire_due(self, connection: Connection, now: float) -> None:
        """Fire some run-time schedules. A schedule that fails is put off, and holds up no other."""
        due = schedules.due(connection, now, _MOST_SCHEDULES)
        records = dict(zip(due, schedules.read(connection, due), strict=True))
        next_looks, failures = self._fire(connection, [record for record in records.values() if record], now)
        next_looks |= dict.fromkeys(failures, now + _PAUSE_AFTER_FAILURE)
        next_looks |= {name: now + OVERDUE_SECONDS for name, record in records.items() if record is None}
        schedules.put_off(connection, [(name, records[name], moment) for name, moment in next_looks.items()])
        if failures:
            name, error = next(iter(failures.items()))
            raise DutyFailed(f"the schedule {name}: {error}")

    def fire_declared(self, connection: Connection, name: str, now: float) -> None:
        """Fire a schedule of the code. It is stored the first time, and again if Redis has lost it."""
        id = self._declared[name]
        [record] = schedules.read(connection, [id])
        if record is None or name not in self._due_at:
            scheduling.declare(connection, self._client, name)
            [record] = schedules.read(connection, [id])
        if record is None:
            raise DutyFailed("Redis did not keep its record")
        next_looks, failures = self._fire(connection, [record], now)
        if failures:
            raise failures[id]
        self._due_at[name] = next_looks[id]

    def _fire(
        self, connection: Connection, records: Sequence[StoredSchedule], now: float
    ) -> tuple[dict[str, float], dict[str, Exception]]:
        """Enqueue the ticks that are due. Returns, by id, when to look at each schedule again, and why any failed."""
        ticks: list[Tick] = []
        next_looks: dict[str, float] = {}
        failures: dict[str, Exception] = {}
        for record in records:
            try:
                timing = read_timing(record.expression, record.tz)
            except ValueError as error:  # This host lacks the time zone.
                failures[record.id] = error
                continue
            moments = timing.due(record.last, now)[: _MOST_TICKS - len(ticks)]
            ticks += self._ticks(record, moments, now)
            next_looks[record.id] = timing.next_after(max([record.last, *moments]))
        for tick, outcome in zip(ticks, schedules.fire(connection, ticks), strict=True):
            if isinstance(outcome, StoreError):
                failures[tick.schedule.id] = outcome
            elif outcome:
                name, owner = tick.schedule.name, outcome.decode()
                log.info("A tick of %s was skipped: jid=%s holds its unique lock.", name, owner)
        return next_looks, failures

    def _ticks(self, record: StoredSchedule, moments: Sequence[float], now: float) -> Iterator[Tick]:
        for moment in moments:
            if now - moment > OVERDUE_SECONDS:
                log.info("%s missed a tick %d s ago, and runs once now.", record.name, now - moment)
            try:
                yield Tick(record, moment, self._prepare(record.job))
            except Exception:
                log.exception("A tick of %s could not be enqueued.", record.name)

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
