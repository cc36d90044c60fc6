"""Handing Redis what a member has added to its batch, ahead of the acknowledgement that makes it count."""

import time

from forkfetch._fast import Run
from forkfetch.logs.logger import log
from forkfetch.protocol import batches, policy
from forkfetch.protocol.batches import Fill
from forkfetch.protocol.moves import Additions
from forkfetch.protocol.payloads import new_jid
from forkfetch.redis.errors import StoreError


def hand_over(run: Run) -> Additions:
    """It waits while Redis is away. If Redis then lacks some entries, the acknowledgement gives the job back."""
    assert run.additions is not None and run.job.batch is not None
    request, failures = Fill(new_jid(), 0), 0
    for chunk, _ in batches.chunks(run.additions.entries):
        while True:
            try:
                run.executor.client.write(batches.fill, request, chunk)
                break
            except StoreError as error:
                if (failures := failures + 1) == 2:
                    log.warning("%s is waiting for Redis to take what it added to its batch: %s", run.job, error)
                time.sleep(policy.doubling(failures, first=0.05, most=1))
        request.before += len(chunk)
    return Additions(run.job.batch.name, request.token, request.before, run.additions.members)
