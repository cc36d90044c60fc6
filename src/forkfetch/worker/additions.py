"""Handing Redis what a member has added to its batch, ahead of the acknowledgement that makes it count."""

import time
from collections.abc import Callable
from typing import Any

from forkfetch._fast import Run
from forkfetch.api import checkpoints
from forkfetch.logs.logger import log
from forkfetch.producer.additions import Added
from forkfetch.protocol import policy
from forkfetch.protocol.moves import Additions
from forkfetch.redis.errors import StoreError


def hand_over(run: Run) -> Additions:
    """It waits while Redis is away. If Redis then lacks some entries, the acknowledgement gives the job back."""

    def until_taken(operation: Callable[..., Any], argument: object) -> Any:
        failures = 0
        while True:
            try:
                return run.executor.client.write(operation, argument)
            except StoreError as error:
                if (failures := failures + 1) == 2:
                    log.warning("%s is waiting for Redis to take what it added to its batch: %s", run.job, error)
                time.sleep(policy.doubling(failures, first=0.05, most=1))

    assert isinstance(run.additions, Added)
    return run.additions.send(until_taken, checkpoints.point_of(run, b""))[1]
