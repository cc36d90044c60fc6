"""The proportional set size of a whole tree with eight workers, once it has run some jobs."""

from benchmarks import processes
from benchmarks.contenders.ours import FORKFETCH
from benchmarks.contenders.peers import PEERS
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, below
from benchmarks.trials import Mode, Readings, Trial


def weigh(rig: Rig) -> Readings:
    rig.start(8)
    rig.settle()  # Otherwise the first worker to boot would run every job.
    rig.enqueue(rig.ran.count)
    rig.wait_until_ran(rig.ran.count)
    return {"MiB": processes.pss_mib(rig.pids())}


def eight_workers(mode: Mode) -> list[Row]:
    ours, *peers = (Trial("memory", contender, 200, weigh, rounds=1) for contender in [FORKFETCH, *PEERS])
    return [Ratio("memory with 8 workers / smallest peer", "MiB", ours, peers, below(1))]
