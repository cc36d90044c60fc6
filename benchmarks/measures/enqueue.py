"""How fast one producer enqueues."""

from benchmarks.contenders.ours import FORKFETCH
from benchmarks.contenders.peers import PEERS, PYTHON_PEERS, RUBY_PEERS, RUST_PEERS
from benchmarks.measures.drain import drain
from benchmarks.rig import Rig
from benchmarks.rows import HIGHER, Ratio, Row, at_least, in_every_round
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
    """ChasquiMQ fills its backlog in bulk, and the other peers a call at a time, so their drains tell."""
    cases = [
        ("ChasquiMQ's add_bulk", RUST_PEERS, HIGHER),
        ("fastest other peer's enqueue", PYTHON_PEERS + RUBY_PEERS, at_least(20)),
    ]
    ours = drain(FORKFETCH, mode)
    return [
        Ratio(f"enqueue_many / {label}", "enqueues/s", ours, [drain(peer, mode) for peer in peers], target)
        for label, peers, target in cases
    ]
