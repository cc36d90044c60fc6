"""A measure is a function from the mode to rows of the report. List it here, and `--only` knows it."""

from collections.abc import Callable

from benchmarks.measures import (
    backlog,
    cluster,
    crash,
    drain,
    enqueue,
    fairness,
    far,
    headline,
    idle,
    masters,
    memory,
    metrics,
    options,
    pickup,
    reaper,
    release,
    schedule,
    waiting,
    workflows,
)
from benchmarks.rows import Row
from benchmarks.trials import Mode

MEASURES: dict[str, Callable[[Mode], list[Row]]] = {
    "drain": drain.noop,
    "yardsticks": drain.yardsticks,
    "results": drain.results_kept,
    "django": drain.under_django,
    "prefetch-1": drain.one_at_a_time,
    "release": release.no_slower,
    "release-results": release.with_a_result,
    "options": options.shares,
    "round-trips": options.round_trips,
    "rich": drain.rich,
    "unique": drain.unique,
    "cpu": drain.cpu_bound,
    "waiting": waiting.side_by_side,
    "metrics": metrics.cost,
    "enqueue": enqueue.single,
    "enqueue-many": enqueue.many,
    "pickup": pickup.latency,
    "far": far.main_rows,
    "idle": idle.big_fleet,
    "limit": idle.waiting_on_a_limit,
    "reaper": reaper.growth,
    "schedule": schedule.due_jobs,
    "fairness": fairness.turns,
    "idle-schedules": fairness.schedules,
    "workflows": workflows.batches_and_cancels,
    "cluster": cluster.cluster,
    "masters": masters.twenty,
    "memory": memory.eight_workers,
    "waiting-memory": waiting.memory,
    "backlog": backlog.tenfold,
    "crash": crash.survival,
    "headline": headline.rows,
}

# A whole run leaves these out, since other measures have their rows.
SELECTIONS = {"headline"}
NEED_LAST_RELEASE = {"headline", "release", "release-results"}

# Quick mode leaves these out, unless `--only` names them.
SLOW = {
    "cluster",
    "crash",
    "fairness",
    "far",
    "idle-schedules",
    "release",
    "release-results",
    "schedule",
    "waiting",
    "waiting-memory",
    "workflows",
}
