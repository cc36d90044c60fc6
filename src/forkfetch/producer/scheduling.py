"""Storing a schedule, whether the code declares it or it is set at run time."""

import time
from typing import Any

from msgspec import Raw

from forkfetch.api.calls import Call, checked
from forkfetch.api.definition import Definition
from forkfetch.api.registry import JobRegistry
from forkfetch.api.schedules import Timing
from forkfetch.logs.logger import log
from forkfetch.producer.client import Client, Texts, Using
from forkfetch.protocol import schedules
from forkfetch.protocol.enqueue import EnqueueOptions
from forkfetch.protocol.schedules import Template
from forkfetch.redis import Connection
from forkfetch.redis.errors import Refused, is_full

MAX_BYTES = 64 * 1024
_MOST_OTHER_JOBS = 20


def _template(client: Client, job: Definition, options: Using, texts: Texts) -> Template:
    """No on_enqueue hook runs, since nothing is enqueued yet."""
    prepared = client.prepare_encoded(job, options, texts, None, with_hooks=False)
    stored = prepared.options or EnqueueOptions(prepared.queue, prepared.jid, job.name)
    return Template(Raw(prepared.text), stored, options.chosen_for(job))


def declared_ids(registry: JobRegistry) -> dict[str, str]:
    """The id of each schedule in the code, by its name."""
    return {name: schedules.id_in_code(name, timing.expression, timing.tz) for name, timing in registry.crons.items()}


def declare(connection: Connection, client: Client, name: str) -> None:
    job, timing = client.registry.jobs[name], client.registry.crons[name]
    template = _template(client, job, Using(job.queue), job.arguments.encode((), {}))
    other_jobs = sorted(client.registry.jobs.keys() - {name})[:_MOST_OTHER_JOBS]
    schedules.declare(connection, name, timing.expression, timing.tz, template, other_jobs)


def set_schedule(client: Client, name: str, call: Call[Any], timing: Timing) -> None:
    call = checked(call, client, "What app.schedule runs")
    job = _template(client, call._definition, call._options, call._texts)
    for option in job.chosen.keys() & {"jid", "at", "on_commit"}:
        raise ValueError(f"A schedule makes many jobs, so its call can have no {option}. Leave that out.")
    if job.options.expiry and job.options.expiry.at is not None:
        raise ValueError("A schedule makes many jobs, so its call cannot expire at one moment. Give a duration.")
    if len(job.payload) > MAX_BYTES:
        raise ValueError(
            f"This schedule's payload is {len(job.payload):,} bytes and the limit is {MAX_BYTES:,}. "
            "Pass a reference to the data."
        )
    if name in client.registry.crons:
        raise ValueError(f"The code declares a schedule named {name!r}. Give this one another name.")
    for warning in timing.warnings:
        log.warning("The schedule %s: %s", name, warning)
    now = time.time()
    try:
        client.write(schedules.store, name, timing.expression, timing.tz, timing.next_after(now) - now, job)
    except Refused as error:
        if not is_full(error):
            raise
        raise Refused(
            "The schedule was not set: Redis is full. Let workers drain it, or raise its maxmemory."
        ) from None
