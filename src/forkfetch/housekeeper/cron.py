"""Enqueues cron ticks. Every housekeeper tries each tick, and Redis lets one of them through."""

import math

from forkfetch.api.client import Client, Using
from forkfetch.api.definition import Definition
from forkfetch.api.schedules import ON_TIME_SECONDS, Crontab
from forkfetch.encoding.payloads import encode
from forkfetch.runtime.logs import log
from forkfetch.store import schedule
from forkfetch.store.connection import Connection
from forkfetch.store.enqueue import EnqueueOptions, enqueue


class Cron:
    def __init__(self, client: Client, job: Definition, crontab: Crontab) -> None:
        self.client = client
        self.job = job
        self.crontab = crontab
        # A changed schedule starts a new record, so that it owes nothing from the past.
        self.field = encode([job.name, crontab.expression, crontab.tz]).decode()
        self.due_at: float = 0

    def fire(self, connection: Connection, now: float) -> None:
        for tick in self.crontab.due(schedule.last_tick(connection, self.field), now):
            if now - tick > ON_TIME_SECONDS:
                log.info("%s missed a tick %d s ago, and runs once now.", self.job.name, now - tick)
            self._enqueue(connection, tick)
        self.due_at = next(self.crontab.after(now), math.inf)

    def _enqueue(self, connection: Connection, tick: int) -> None:
        try:
            prepared = self.client.prepare(self.job, Using(self.job.queue), (), {})
        except Exception:
            log.exception("A tick of %s could not be enqueued.", self.job.name)
            return
        options = prepared.options = prepared.options or EnqueueOptions(prepared.queue, prepared.jid, self.job.name)
        options.cron, options.tick = self.field, tick
        if holder := enqueue(connection, [prepared])[0]:
            log.info("A tick of %s was skipped: jid=%s holds its unique lock.", self.job.name, holder.decode())
