"""How fast one producer enqueues."""

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.contenders.peers import PEERS
from benchmarks.measures.drain import drain
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, at_least, in_every_round
from benchmarks.trials import Mode, Readings, Trial

TITLE = "single enqueues"


def one_at_a_time(rig: Rig) -> Readings:
    """The first call, which connects and imports, is not timed."""
    jobs = rig.ran.count
    seconds = rig.enqueue(jobs, sender="send")["seconds_after_first"]
    rig.start()
    rig.wait_until_ran(jobs)
    return {"enqueues/s": (jobs - 1) / seconds}


def single(mode: Mode) -> list[Row]:
    ours = Trial(TITLE, FORKFETCH, mode.scaled(12_000), one_at_a_time)
    peers = [Trial(TITLE, peer, mode.scaled(min(peer.backlog, 3000)), one_at_a_time) for peer in PEERS]
    return [Ratio("enqueue / fastest peer", "enqueues/s", ours, peers, in_every_round(at_least(2)))]


def many(mode: Mode) -> list[Row]:
    """The peers fill their backlogs a call at a time, so their drains tell."""
    peers = [drain(peer, mode) for peer in PEERS]
    return [Ratio("enqueue_many / fastest peer's enqueue", "enqueues/s", drain(FORKFETCH, mode), peers, at_least(20))]
