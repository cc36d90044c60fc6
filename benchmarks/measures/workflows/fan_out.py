"""A fan-out on an idle fleet, from the producer's first call until the callback has read every result."""

from benchmarks.contenders.ours import WORKFLOWS
from benchmarks.contenders.peers import CELERY_CHORD
from benchmarks.rig import Rig
from benchmarks.rows import Ratio, Row, at_least
from benchmarks.trials import Mode, Readings, Trial

RATE = "members/s"


def fan_out_and_join(rig: Rig) -> Readings:
    members = rig.ran.count - 1
    rig.start()
    rig.enqueue(1, job="echo", sender="send_many")  # To prove that the fleet is up.
    rig.wait_until_ran(1)
    rig.settle()
    rig.ran.clear_all()
    producer = rig.enqueue(members, job="echo")
    rig.wait_until_ran(members + 1)
    seconds = rig.ran.times()[-1] - producer["started"]
    return {RATE: members / seconds, "s": seconds, "s in the producer": producer["seconds"]}


def against_a_chord(mode: Mode) -> list[Row]:
    members = mode.scaled(10_000)
    title = f"fan-out of {members:,}"
    ours, chord = (Trial(title, contender, members + 1, fan_out_and_join) for contender in (WORKFLOWS, CELERY_CHORD))
    return [Ratio(f"{title} with its join / a Celery chord", RATE, ours, [chord], at_least(20))]
