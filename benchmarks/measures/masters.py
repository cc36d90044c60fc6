"""Whether many masters, all woken by each job, multiply the load on Redis."""

from functools import partial

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, at_most
from benchmarks.trials import Mode, Readings, Trial

RATE = 200


def share_a_trickle(rig: Rig, masters: int) -> Readings:
    """Counts every command, the producer's too."""
    rig.record_sends()
    for _ in range(masters):
        rig.start()
    rig.wait(lambda: rig.redis.scard("processes") == masters, "every master to beat")
    rig.warm_up()
    jobs, commands = rig.ran.count - 1, rig.redis_commands()
    rig.enqueue(jobs, first=1, gap=1 / RATE, sender="send")
    rig.wait_until_ran(rig.ran.count)
    return {"commands/job": (rig.redis_commands() - commands) / jobs}


def twenty(mode: Mode) -> list[Row]:
    many, one = (
        Trial(title, FORKFETCH, mode.scaled(5 * RATE), partial(share_a_trickle, masters=masters), rounds=1)
        for title, masters in [("20 masters", 20), ("1 master", 1)]
    )
    return [Ratio(f"20 masters at {RATE} jobs/s / 1 master", "commands/job", many, [one], at_most(3))]
