"""/metrics. Workers only count in shared memory; all the rest happens here, when someone asks."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from forkfetch.monitor import health
from forkfetch.protocol import stats
from forkfetch.redis.errors import StoreError
from forkfetch.redis.pool import Pool
from forkfetch.system._metrics import BUCKET_BOUNDS
from forkfetch.system.process_context import ProcessContext
from forkfetch.system.shared_state import Outcome, SharedState

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_EXPORTED_BUCKETS = slice(6, 43, 4)  # From 1 ms to 262 s, by fours.
_QUEUE_GAUGES = (
    ("depth", "depth", "Jobs in the queue."),
    ("latency", "latency_seconds", "How long the job at the front has been in the queue."),
    ("waiting", "waiting", "Jobs of the queue that wait on a limit."),
    ("paused", "paused", "1 if the queue is paused."),
)


def _totals(shared: SharedState) -> dict[str, list[int]]:
    """Each job's words, summed over the workers."""
    rows: dict[str, list[list[int]]] = {}
    for slot in shared.slots:
        for name, words in slot.metrics.rows():
            rows.setdefault(name, []).append(words)
    return {name: [sum(column) for column in zip(*each, strict=True)] for name, each in sorted(rows.items())}


class Exporter(Collector):
    def __init__(self, context: ProcessContext) -> None:
        self.context = context
        self.pool = Pool(replace(context.address, timeout=context.settings.redis_patience))
        self.registry = CollectorRegistry()  # Not the global one, which holds a stale copy of the app's metrics.
        self.registry.register(self)

    def render(self) -> bytes:
        return generate_latest(self.registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._of_master()
        yield from self._of_jobs()
        yield from self._of_redis()

    def _of_master(self) -> Iterator[Metric]:
        master_state, slots = self.context.shared.master_state, self.context.shared.slots
        running, settings = [slot.table.running for slot in slots], self.context.settings
        yield GaugeMetricFamily("forkfetch_ready", "1 if /readyz passes.", not health.unreadiness(self.context))
        yield GaugeMetricFamily("forkfetch_workers", "Workers that this master keeps.", settings.workers)
        yield GaugeMetricFamily("forkfetch_workers_busy", "Workers that are running a job.", sum(map(bool, running)))
        yield GaugeMetricFamily("forkfetch_concurrency", "Jobs that this master has room for.", settings.concurrency)
        yield GaugeMetricFamily("forkfetch_jobs_running", "Jobs that this master is running.", sum(running))
        failing = len(self.context.shared.failing_duties())
        yield GaugeMetricFamily("forkfetch_failing_duties", "Duties of this master that keep failing.", failing)
        yield CounterMetricFamily("forkfetch_worker_crashes", "Workers that died unasked.", master_state.crashes)
        yield CounterMetricFamily(
            "forkfetch_recovered_jobs", "Jobs of dead masters requeued.", master_state.recovered_jobs
        )
        yield CounterMetricFamily("forkfetch_reaped_locks", "Locks freed for having no job.", master_state.reaped_locks)

    def _of_jobs(self) -> Iterator[Metric]:
        # The label is not `job`, which Prometheus keeps for the scrape's own name.
        runs = CounterMetricFamily("forkfetch_jobs", "Runs, by how they ended.", labels=("name", "outcome"))
        durations = HistogramMetricFamily("forkfetch_job_duration_seconds", "How long runs took.", labels=("name",))
        for name, words in _totals(self.context.shared).items():
            for outcome in Outcome:
                runs.add_metric((name, outcome.name.lower()), words[outcome])
            nanoseconds, *counts = words[len(Outcome) :]
            buckets = list(zip(map(str, BUCKET_BOUNDS), accumulate(counts), strict=True))[_EXPORTED_BUCKETS]
            total = max(sum(words[: len(Outcome)]), sum(counts))  # A job may end between reading the two.
            durations.add_metric((name,), [*buckets, ("+Inf", total)], nanoseconds / 1e9)
        yield from (runs, durations)

    def _of_redis(self) -> Iterator[Metric]:
        try:
            totals = self.pool.use(stats.totals)
            now, served = totals.time, self.context.queues.names
            queues = self.pool.use(lambda connection: list(stats.queues(connection, now, served)))
        except StoreError:
            totals = None
        yield GaugeMetricFamily("forkfetch_redis_up", "1 if Redis answered this scrape.", totals is not None)
        if totals is None:
            return
        stored = GaugeMetricFamily("forkfetch_stored_jobs", "Jobs outside the queues.", labels=("state",))
        for state in ("scheduled", "retrying", "dead"):
            stored.add_metric((state,), getattr(totals, state))
        yield stored
        for field, suffix, description in _QUEUE_GAUGES:
            gauge = GaugeMetricFamily(f"forkfetch_queue_{suffix}", description, labels=("queue",))
            for queue in queues:
                gauge.add_metric((queue.name,), getattr(queue, field))
            yield gauge
