"""Reading the state of the whole system, at a cost that does not grow with the number of jobs."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from forkfetch.protocol import lanes, places, scans
from forkfetch.protocol.keys import WORK_SUFFIX
from forkfetch.protocol.lane_ids import Lane
from forkfetch.protocol.payloads import readable
from forkfetch.protocol.registry import Entry, read_entry
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

T = TypeVar("T")

_TIME = Script("inspect/state", "time")

_MOST_KEYS = 5


class Totals(NamedTuple):
    time: float
    scheduled: int
    retrying: int
    dead: int
    processed: int
    failed: int


class KeyInfo(msgspec.Struct, frozen=True):
    """The jobs of one fair key that are in a queue, and that are held back by limits."""

    key: str
    depth: int
    waiting: int


class QueueInfo(msgspec.Struct, frozen=True):
    """`latency` is the age in seconds of the oldest job at a lane's front. `waiting` counts those held by limits."""

    name: str
    depth: int
    latency: float
    waiting: int
    paused: bool
    largest_keys: tuple[KeyInfo, ...] = ()


class LimitInfo(msgspec.Struct, frozen=True):
    """At most `size` jobs at once or, with `per`, starting in any `per` seconds."""

    name: str
    size: int
    per: float | None
    used: int
    waiting: int


class Advert(msgspec.Struct):
    """What a process says of itself in its heartbeat."""

    queues: tuple[str, ...] = ()
    concurrency: int = 0
    workers: int = 0


class Work(msgspec.Struct):
    queue: str = ""
    payload: str = ""
    run_at: float = 0
    progress: tuple[float | None, float | None] | None = None


class Process(NamedTuple):
    """`entry` is None for a Sidekiq process, and `beat` for one whose heartbeat has lapsed."""

    identity: str
    entry: Entry | None
    advert: Advert
    beat: float | None
    quiet: bool
    work: dict[str, Work]
    failing: list[str]  # Its duties that do, and why.
    busy: int  # `work` may show only some.


def _text(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")


def _whole(text: bytes) -> int:
    """Another program may have written a round number as "1.8e+9"."""
    return int(float(text))


def pairs(reply: list[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _decoded(text: bytes | None, kind: type[T]) -> T:
    """What another program wrote must not hide the rest."""
    try:
        return msgspec.json.decode(text or b"{}", type=kind)
    except ValueError:
        return kind()


def time(connection: Connection) -> float:
    return float(connection.run(_TIME, {}))


def totals(connection: Connection) -> Totals:
    keys = connection.keys
    sizes = [("ZCARD", key) for key in (keys.schedule, keys.retry, keys.dead)]
    counts = connection.pipeline([*sizes, ("GET", keys.processed), ("GET", keys.failed)])
    return Totals(time(connection), *(int(count or 0) for count in counts))


def open_batches(connection: Connection) -> int:
    return int(connection.call("ZCARD", connection.keys.open_batches))


def schedule_count(connection: Connection) -> int:
    """Of those that were set at run time."""
    return int(connection.call("ZCOUNT", connection.keys.schedules, "-inf", "(+inf"))


def _age(text: bytes | None, now: float) -> float:
    job = readable(text) if text else None
    since = (job.timestamp("enqueued_at") or job.timestamp("created_at")) if job else None
    return max(now - since, 0) if since else 0


def _largest_keys(queued: Iterable[tuple[str, int]], waiters: dict[str, int]) -> list[KeyInfo]:
    """From the sizes of lanes."""
    depths, waiting = Counter[str](), Counter[str]()
    for totals, sizes in ((depths, queued), (waiting, waiters.items())):
        for lane, size in sizes:
            totals[Lane.read(lane).key] += size
    ranked = sorted((depths + waiting).items(), key=lambda each: (-each[1], each[0]))
    return [KeyInfo(key, depths[key], waiting[key]) for key, _ in ranked if key]


def lanes_of(connection: Connection, queue: str) -> tuple[list[tuple[int, int]], list[KeyInfo]]:
    """How many jobs it has of each priority, highest first, and its keys, largest first. This reads every lane."""
    lists, priorities = list(places.queues(connection, [queue])), Counter[int]()
    sizes = [(place.lane or "", size) for place, size in zip(lists, places.sizes(connection, lists), strict=True)]
    for lane, size in sizes:
        priorities[Lane.read(lane).priority] += size
    _, waiters = lanes.sample(connection, queue.encode())
    return sorted((+priorities).items(), reverse=True), _largest_keys(sizes, waiters)


def _with_lanes(connection: Connection, queue: QueueInfo, name: bytes, now: float) -> QueueInfo:
    queued, waiters = lanes.sample(connection, name)
    lists = [places.of_lane(connection.keys, queue.name, lane).key.encode() for lane in queued]
    fronts = places.ends(connection, lists)
    largest = tuple(_largest_keys(zip(queued, (front.length for front in fronts), strict=True), waiters)[:_MOST_KEYS])
    latency = max([queue.latency, *(_age(front.text, now) for front in fronts)])
    return replace(queue, latency=latency, largest_keys=largest)


def queues(connection: Connection, now: float, served: Iterable[str], *, in_full: bool = True) -> Iterator[QueueInfo]:
    """Every queue that was ever pushed to, is paused, or is among `served`.

    Unless `in_full`, its lanes count only in its depth.
    """
    keys = connection.keys
    pushed, paused, counts = connection.pipeline(
        [("SMEMBERS", keys.queues), ("SMEMBERS", keys.paused), ("HGETALL", keys.waiting_counts)]
    )
    waiting, prefix = pairs(counts), keys.queue.encode()
    names = sorted({*pushed, *paused, *waiting, *(name.encode() for name in served)})
    fronts = places.ends(connection, [prefix + name for name in names])
    in_lanes = lanes.counts(connection)
    for name, front in zip(names, fronts, strict=True):
        depth = front.length + in_lanes.get(name, 0)
        queue = QueueInfo(_text(name), depth, _age(front.text, now), int(waiting.get(name, 0)), name in paused)
        yield _with_lanes(connection, queue, name, now) if in_full and (name in in_lanes or queue.waiting) else queue


def processes(connection: Connection, *, with_work: bool = True) -> list[Process]:
    keys = connection.keys
    registered, listed = connection.pipeline([("HGETALL", keys.registry), ("SMEMBERS", keys.processes)])
    entries = {identity: read_entry(text) for identity, text in pairs(registered).items()}
    identities = sorted({*entries, *listed})
    heartbeats = [keys.heartbeat.encode() + identity for identity in identities]
    beats = connection.pipeline(("HMGET", key, "info", "beat", "quiet", "failing", "busy") for key in heartbeats)
    reads = (("HGETALL", key + WORK_SUFFIX.encode()) for key in heartbeats)
    works = connection.pipeline(reads) if with_work else [[]] * len(heartbeats)
    return [
        Process(
            _text(identity),
            entries.get(identity),
            _decoded(info, Advert),
            float(beat) if beat else None,
            quiet == b"true",
            {_text(worker): _decoded(text, Work) for worker, text in pairs(work).items()},
            _text(failing).splitlines(),
            _whole(busy or b"0"),
        )
        for identity, (info, beat, quiet, failing, busy), work in zip(identities, beats, works, strict=True)
    ]


def declared_jobs(connection: Connection, identities: Iterable[str]) -> list[dict[str, str]]:
    """Each master's jobs, with their queues."""
    texts = connection.pipeline(("HGET", connection.keys.heartbeat + each, "jobs") for each in identities)
    return [_decoded(text, dict[str, str]) for text in texts]


def declared_crons(connection: Connection, identities: Iterable[str]) -> list[list[str]]:
    """The ids of the schedules in each master's code."""
    texts = connection.pipeline(("HGET", connection.keys.heartbeat + each, "crons") for each in identities)
    return [_decoded(text, list[str]) for text in texts]


def limit_ids(connection: Connection) -> list[bytes]:
    """Only a limit with waiters is on record. They are sorted by name, since their scores keep changing."""
    return sorted({limit for page in scans.members(connection, connection.keys.limits, places.PAGE) for limit in page})


def limits(connection: Connection, ids: Sequence[bytes]) -> list[LimitInfo]:
    """Of those that still have waiters."""
    keys, now = connection.keys, time(connection)
    rules = connection.pipeline(("HMGET", keys.limit.encode() + id, "size", "per") for id in ids)
    waiters = [sum(places.sizes(connection, sets)) for sets in places.waiting_sets_of(connection, ids)]
    permits = connection.pipeline(
        ("ZCOUNT", keys.permits.encode() + id, now - float(per) if per else "-inf", "+inf")
        for id, (_, per) in zip(ids, rules, strict=True)
    )
    return [
        LimitInfo(_text(id), _whole(size), float(per) if per else None, used, waiting)
        for id, (size, per), used, waiting in zip(ids, rules, permits, waiters, strict=True)
        if size and waiting
    ]
