"""Yardsticks that are not job systems."""

import sys

from benchmarks.contenders.contender import Contender, producer

PLAIN_LOOP = Contender(
    "plain loop",
    "LMOVE, then LREM, through redis-py",
    lambda count, url: [[sys.executable, "-m", "benchmarks.apps.plain_loop_app"]] * count,
    producer("plain_loop_app"),
    backlog=10_000,
    fills_with="send_many",
)

FLOOR = Contender(
    "floor",
    "forkfetch's script and compiled loop, with no bookkeeping",
    lambda count, url: [[sys.executable, "-m", "benchmarks.apps.floor_app"]] * count,
    producer("floor_app"),
    backlog=300_000,
    fills_with="send_many",
)

BARE_PROCESSES = Contender(
    "bare processes",
    "the function in a loop, with no queue",
    lambda count, url: [
        [sys.executable, "-m", "benchmarks.apps.bare_app", str(index), str(count)] for index in range(count)
    ],
    producer("bare_app"),
    backlog=2000,
    fills_with="send_many",
)
