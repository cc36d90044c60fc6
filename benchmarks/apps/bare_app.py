"""The CPU job with no queue at all: bare_app INDEX PROCESSES calls it for one process's share."""

import sys
from collections.abc import Iterable

from benchmarks.apps.work import burn, ran


def send_many(job: str, numbers: Iterable[int]) -> None:
    """There is nowhere to send them."""


if __name__ == "__main__":
    for n in range(int(sys.argv[1]), len(ran), int(sys.argv[2])):
        burn(n)
