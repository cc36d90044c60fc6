"""Jobs as an application sends them: annotated arguments, 1 KB each, over five queues."""

from collections.abc import Iterable
from datetime import datetime, timezone
from decimal import Decimal
from time import monotonic
from uuid import UUID, uuid4

from benchmarks.apps.work import REDIS_URL, ran
from forkfetch import App

QUEUES = ["a", "b", "c", "d", "e"]
app = App(redis_url=REDIS_URL)


@app.job
def noop(n: int, order: UUID, placed: datetime, total: Decimal, note: str) -> None:
    ran[n] = monotonic()


def send_many(job: str, numbers: Iterable[int]) -> None:
    listed = list(numbers)
    rest = (uuid4(), datetime.now(timezone.utc), Decimal("19.99"), "x" * 800)
    for offset, queue in enumerate(QUEUES):
        noop.using(queue=queue).enqueue_many((n, *rest) for n in listed[offset :: len(QUEUES)])
