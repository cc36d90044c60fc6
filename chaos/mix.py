"""The module that the masters load: every job, and how much of each is enqueued."""

from chaos import async_jobs, forwarding_jobs, jobs, poison_jobs, process_jobs, terms
from chaos.app import app
from chaos.terms import Kind
from forkfetch import current_job

# Each kind's job, how often it is picked, and how many are then sent together.
MIX = {
    Kind.FAST: (jobs.fast, 100, 200),
    Kind.SLOW: (jobs.slow, 40, 1),
    Kind.FLAKY: (jobs.flaky, 30, 4),
    Kind.DOOMED: (jobs.doomed, 10, 1),
    Kind.LIMITED: (jobs.limited, 10, 12),
    Kind.RATED: (jobs.rated, 4, 30),
    Kind.DELAYED: (jobs.delayed, 20, 20),
    Kind.POISON: (poison_jobs.poison, 2, 1),
    Kind.ASYNC_POISON: (poison_jobs.async_poison, 1, 1),
    Kind.CULPRIT: (poison_jobs.culprit, 1, 1),
    Kind.ASYNC_CULPRIT: (poison_jobs.async_culprit, 1, 1),
    Kind.TRACKED: (jobs.tracked, 30, 60),
    Kind.ASYNC: (async_jobs.awaiting, 10, 10),
    Kind.WAITING: (jobs.waiting, 10, 30),
    Kind.ASYNC_WAITING: (async_jobs.waiting, 10, 100),
    Kind.ASYNC_FLAKY: (async_jobs.flaky, 10, 4),
    Kind.ASYNC_LIMITED: (async_jobs.limited, 6, 12),
    Kind.ASYNC_UNTIL_EXECUTED: (async_jobs.until_executed, 60, 1),
    Kind.ASYNC_WHILE_EXECUTING: (async_jobs.while_executing, 4, 8),
    Kind.FORWARDING: (forwarding_jobs.forwarding, 30, 20),
    Kind.ASYNC_FORWARDING: (forwarding_jobs.async_forwarding, 15, 20),
    Kind.LARGE: (jobs.large, 8, 1),
    # Not the job's own queue, or every master would serve it.
    Kind.ORDERED: (jobs.ordered.using(queue=terms.ORDERED_QUEUE), 20, 100),
    Kind.ORDERED_IN_LANES: (jobs.ordered_in_lanes.using(queue=terms.ORDERED_QUEUE), 8, 50),
    Kind.FAIR: (jobs.fair, 20, 150),
    Kind.FAIR_LIMITED: (jobs.fair_limited, 6, 12),
    Kind.EXPIRING: (jobs.expiring, 4, 16),
    Kind.DEBOUNCED: (jobs.debounced, 100, 1),
    Kind.SCHEDULED: (jobs.scheduled, 20, 1),
    Kind.UNTIL_EXECUTED: (jobs.until_executed, 150, 1),
    Kind.UNTIL_EXECUTING: (jobs.until_executing, 100, 1),
    Kind.UNTIL_AND_WHILE_EXECUTING: (jobs.until_and_while_executing, 100, 1),
    Kind.UNTIL_EXPIRED: (jobs.until_expired, 100, 1),
    Kind.WHILE_EXECUTING: (jobs.while_executing, 6, 8),
    Kind.TIMEOUT: (process_jobs.timeout, 3, 1),
    Kind.TIMEOUT_IN_THREAD: (process_jobs.timeout_in_thread, 3, 1),
    Kind.TIMEOUT_IN_SHELL: (process_jobs.timeout_in_shell, 3, 1),
    Kind.TIMEOUT_AWAITING: (process_jobs.timeout_awaiting, 3, 1),
    Kind.TIMEOUT_BLOCKING: (process_jobs.timeout_blocking, 2, 1),
    Kind.SUBPROCESSES: (process_jobs.subprocesses, 8, 1),
    Kind.POOL: (process_jobs.pool, 6, 1),
}


@app.cron(terms.CRON_EXPRESSION, name=terms.CRON_NAME, queue=terms.CRON_QUEUE)
def tick() -> None:
    jobs.succeed(Kind.CRON, terms.tick_number(current_job().jid))
