"""Any accepted argument arrives equal after every kind of move. The values are random, and seeded."""

import random
import signal
import struct
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

from forkfetch.admin import Admin
from harness.waiting import wait_for

AWKWARD = [2**63 - 1, -(2**63) - 1, 10**30, 0.1, -0.0, 1.0, 5e-324, [], {}, None, "😀", "", '"\\\n\0\u2028</script>']

JOURNEY = """
import dataclasses, datetime, decimal, uuid

@dataclasses.dataclass
class Order:
    key: uuid.UUID
    placed: datetime.datetime
    total: decimal.Decimal
    blobs: dict[int, bytes]

DOOR = [Concurrency(1, name="door")]
doorkeeper = app.job(gated, name="doorkeeper", limits=DOOR)

@app.job
def echo(value):
    note("echo", repr(value))

@app.job(retries=1, backoff=lambda attempt, error: 0, limits=DOOR)
def journey(orders: list[Order], *plain, **named):
    with open(HERE / "visits", "a") as visits:
        stage = STAGES[visits.tell()]
        visits.write(".")
    note("arrived", [stage, repr((orders, plain, named))])
    if stage == "requeue":
        raise Requeue()
    if stage == "requeue later":
        raise Requeue(delay=0.01)
    if stage in ("retry", "die"):
        raise ValueError
    if stage == "crash":
        os._exit(1)
    if stage in ("stop", "kill"):
        time.sleep(600)

STAGES = ["requeue", "requeue later", "retry", "die", "stop", "kill", "crash", "finish"]
"""


def random_text(chance):
    ranges = [(0, 0x80), (0x80, 0xD800), (0xE000, 0x110000)]
    return "".join(chr(chance.randrange(*chance.choice(ranges))) for _ in range(chance.randrange(8)))


def random_json(chance, depth=0):
    match chance.randrange(6 if depth < 4 else 4):
        case 0:
            return chance.choice([True, False, *AWKWARD])
        case 1:
            return chance.getrandbits(chance.randrange(1, 130)) * chance.choice([1, -1])
        case 2:
            [number] = struct.unpack("d", chance.randbytes(8))
            return number if number - number == 0 else 0.5
        case 3:
            return random_text(chance)
        case 4:
            return [random_json(chance, depth + 1) for _ in range(chance.randrange(4))]
    return {random_text(chance): random_json(chance, depth + 1) for _ in range(chance.randrange(4))}


def random_order(chance, order):
    zone = timezone(timedelta(minutes=chance.randrange(-720, 720) or 1))
    placed = datetime(2000, 1, 1, tzinfo=zone) + timedelta(microseconds=chance.getrandbits(52))
    total = Decimal(chance.getrandbits(80)).scaleb(-chance.randrange(10))
    return order(UUID(int=chance.getrandbits(128)), placed, total, {chance.getrandbits(40): chance.randbytes(5)})


def test_each_value_arrives_equal_through_the_compiled_loop(project):
    chance = random.Random(1)
    values = AWKWARD + [random_json(chance) for _ in range(2000)]
    project.define(JOURNEY).echo.enqueue_many((value,) for value in values)
    project.burst()
    assert project.values("echo") == list(map(repr, values))


def test_arguments_arrive_equal_after_every_kind_of_move(project):
    chance, jobs = random.Random(2), project.define(JOURNEY)
    orders = [random_order(chance, jobs.Order) for _ in range(100)]
    plain = (*AWKWARD, *(random_json(chance) for _ in range(500)))
    named = {"awkward": AWKWARD, **{f"{n}{random_text(chance)}": random_json(chance) for n in range(500)}}
    flags = "--shutdown-timeout", 0, "--max-crashes", 10

    master = project.start(*flags, workers=2)
    jobs.doorkeeper.enqueue()
    project.wait_for("start")
    jobs.journey.using(delay=0.05).enqueue(orders, *plain, **named)
    wait_for(lambda: project.redis.keys("forkfetch:waiting:*"), "the job to wait on its limit")
    project.open_gate()
    project.wait_for_stored("dead")
    with Admin(project.url) as admin:
        admin.retry(admin.jobs("dead"))
    project.wait_for("arrived", 5)
    master.signal(signal.SIGTERM)
    assert master.wait() == 0

    master = project.start(*flags)
    project.wait_for("arrived", 6)
    master.kill_tree()
    project.start(*flags)
    project.wait_for("arrived", 8)
    assert project.values("arrived") == [[stage, repr((orders, plain, named))] for stage in jobs.STAGES]
