"""How fast one producer enqueues. The peers fill their backlogs a call at a time, so their drains tell."""

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.contenders.peers import PEERS
from benchmarks.measures.drain import drain, drains
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, at_least
from benchmarks.trials import Mode, Readings, Trial


def one_at_a_time(rig: Rig) -> Readings:
    jobs = rig.ran.count
    seconds = rig.enqueue(jobs, sender="send")["seconds"]
    rig.start()
    rig.wait_until_ran(jobs)
    return {"enqueues/s": jobs / seconds}


def single(mode: Mode) -> list[Row]:
    ours = Trial("single enqueues", FORKFETCH, mode.scaled(20_000), one_at_a_time)
    return [Ratio("enqueue / fastest peer", "enqueues/s", ours, drains(PEERS, mode), at_least(2))]


def many(mode: Mode) -> list[Row]:
    label = "enqueue_many / fastest peer's enqueue"
    return [Ratio(label, "enqueues/s", drain(FORKFETCH, mode), drains(PEERS, mode), at_least(20))]
