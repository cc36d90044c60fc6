"""From the call to enqueue until the job's first line, on an idle fleet."""

import statistics

from benchmarks.contenders.contender import Contender, with_options
from benchmarks.contenders.ours import FORKFETCH, forkfetch
from benchmarks.contenders.peers import PYTHON_PEERS, RUBY_PEERS, RUST_PEERS
from benchmarks.rig import Rig
from benchmarks.rows import LOWER, Ratio, Row, Target, below
from benchmarks.trials import Mode, Readings, Trial

GAP = 0.005
WARM_UP = 10  # The first jobs pay for the producer's connection and for each worker's lazy imports.


def trickle(rig: Rig) -> Readings:
    sent = rig.record_sends()
    rig.start()
    rig.settle()
    rig.enqueue(rig.ran.count, gap=GAP, sender="send")
    rig.wait_until_ran(rig.ran.count)
    waits = [(end - start) * 1000 for start, end in zip(sent.times(), rig.ran.times(), strict=True)]
    percentiles = statistics.quantiles(waits[WARM_UP:], n=100, method="inclusive")
    return {"ms at p50": percentiles[49], "ms at p99": percentiles[98]}


def versus_peers(label: str, ours: Contender, target: Target, mode: Mode) -> list[Row]:
    jobs = WARM_UP + mode.scaled(300)
    contenders = [ours, *RUST_PEERS, *RUBY_PEERS, *PYTHON_PEERS]
    trial, *peers = (Trial("pickup", contender, jobs, trickle) for contender in contenders)
    return [Ratio(f"{label}, {at} / best peer", f"ms at {at}", trial, peers, target) for at in ("p50", "p99")]


def one_queue(mode: Mode) -> list[Row]:
    return versus_peers("pickup", FORKFETCH, below(0.9), mode)


def latency(mode: Mode) -> list[Row]:
    queues = ",".join([*(f"empty{index}" for index in range(19)), "default"])
    in_turn = with_options(forkfetch("", "--queues", "default,other"), "two-queues")
    last = forkfetch("last of 20 queues", "--queues", queues)
    return [
        *one_queue(mode),
        *versus_peers("pickup on the last of 20 queues", last, below(1.1), mode),
        *versus_peers("pickup from two queues in turn", in_turn, LOWER, mode),
    ]
