"""Reading the state of the whole system, at a cost that does not grow with the number of jobs."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from forkfetch.encoding.lanes import Lane
from forkfetch.encoding.payloads import readable
from forkfetch.store import lanes, places
from forkfetch.store.connection import Connection
from forkfetch.store.keys import FIRST_FORMAT, WORK_SUFFIX
from forkfetch.store.registry import Entry, read_entry
from forkfetch.store.scripts import Script

T = TypeVar("T")

_TIME = Script("search/time")

_MOST_KEYS = 5


class Totals(NamedTuple):
    time: float
    scheduled: int
    retrying: int
    dead: int
    locks: int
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


class LockInfo(msgspec.Struct, frozen=True):
    """A unique lock, and the job that holds it. `expires_in` is in seconds."""

    digest: str
    jid: str
    name: str
    type: str
    expires_in: float | None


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
    """Format 1 may hold a round number as "1.8e+9"."""
    return int(float(text))


def _pairs(reply: list[Any]) -> dict[bytes, Any]:
    return dict(zip(reply[::2], reply[1::2], strict=True))


def _decoded(text: bytes | None, kind: type[T]) -> T:
    """What another program wrote must not hide the rest."""
    try:
        return msgspec.json.decode(text or b"{}", type=kind)
    except ValueError:
        return kind()


def totals(connection: Connection) -> Totals:
    keys = connection.keys
    sizes = [("ZCARD", key) for key in (keys.schedule, keys.retry, keys.dead, keys.locks)]
    counts = connection.pipeline([*sizes, ("GET", keys.processed), ("GET", keys.failed)])
    return Totals(float(connection.run(_TIME, {})), *(int(count or 0) for count in counts))


def schedule_count(connection: Connection) -> int:
    """Of those that were set at run time."""
    return int(connection.call("ZCARD", connection.keys.schedules))


def stored_format(connection: Connection) -> int:
    text = connection.call("GET", connection.keys.format) or b""
    return int(text if text.isdigit() else FIRST_FORMAT)


def _age(text: bytes | None, now: float) -> float:
    job = readable(text) if text else None
    since = (job.timestamp("enqueued_at") or job.timestamp("created_at")) if job else None
    return max(now - since, 0) if since else 0


def _by_key(sizes: Iterable[tuple[str, int]]) -> Counter[str]:
    totals = Counter[str]()
    for lane, size in sizes:
        totals[Lane.read(lane).key] += size
    return totals


def _with_lanes(connection: Connection, queue: QueueInfo, name: bytes, count: int, now: float) -> QueueInfo:
    queued, waiters = lanes.sample(connection, name)
    lists = [places.of_lane(connection.keys, queue.name, lane).key.encode() for lane in queued]
    fronts = places.oldest(connection, lists)
    depths, waiting = _by_key(zip(queued, (front.length for front in fronts), strict=True)), _by_key(waiters.items())
    ranked = sorted((depths + waiting).items(), key=lambda each: (-each[1], each[0]))
    largest = tuple(KeyInfo(key, depths[key], waiting[key]) for key, _ in ranked if key)[:_MOST_KEYS]
    latency = max([queue.latency, *(_age(front.text, now) for front in fronts)])
    return replace(queue, depth=queue.depth + count, latency=latency, largest_keys=largest)


def queues(connection: Connection, now: float, served: Iterable[str]) -> list[QueueInfo]:
    """Every queue that was ever pushed to, is paused, or is among `served`."""
    keys = connection.keys
    pushed, paused, counts = connection.pipeline(
        [("SMEMBERS", keys.queues), ("SMEMBERS", keys.paused), ("HGETALL", keys.waiting_counts)]
    )
    waiting, prefix = _pairs(counts), keys.queue.encode()
    names = sorted({*pushed, *paused, *waiting, *(name.encode() for name in served)})
    fronts = places.oldest(connection, [prefix + name for name in names])
    in_lanes, found = lanes.counts(connection), []
    for name, front in zip(names, fronts, strict=True):
        queue = QueueInfo(_text(name), front.length, _age(front.text, now), int(waiting.get(name, 0)), name in paused)
        may_have_lanes = name in in_lanes or queue.waiting
        found.append(_with_lanes(connection, queue, name, in_lanes.get(name, 0), now) if may_have_lanes else queue)
    return found


def processes(connection: Connection) -> list[Process]:
    keys = connection.keys
    registered, listed = connection.pipeline([("HGETALL", keys.registry), ("SMEMBERS", keys.processes)])
    entries = {identity: read_entry(text) for identity, text in _pairs(registered).items()}
    identities = sorted({*entries, *listed})
    heartbeats = [keys.heartbeat.encode() + identity for identity in identities]
    beats = connection.pipeline(("HMGET", key, "info", "beat", "quiet", "failing", "busy") for key in heartbeats)
    works = connection.pipeline(("HGETALL", key + WORK_SUFFIX.encode()) for key in heartbeats)
    return [
        Process(
            _text(identity),
            entries.get(identity),
            _decoded(info, Advert),
            float(beat) if beat else None,
            quiet == b"true",
            {_text(worker): _decoded(text, Work) for worker, text in _pairs(work).items()},
            _text(failing).splitlines(),
            _whole(busy or b"0"),
        )
        for identity, (info, beat, quiet, failing, busy), work in zip(identities, beats, works, strict=True)
    ]


def declared_jobs(connection: Connection, identities: Iterable[str]) -> list[dict[str, str]]:
    """Each master's jobs, with their queues."""
    texts = connection.pipeline(("HGET", connection.keys.heartbeat + each, "jobs") for each in identities)
    return [_decoded(text, dict[str, str]) for text in texts]


def locks(connection: Connection, offset: int, count: int) -> list[LockInfo | None]:
    """Those whose jobs moved longest ago come first. None stands for one that has expired."""
    keys = connection.keys
    digests = connection.call("ZRANGE", keys.locks, offset, offset + count - 1)
    fields = connection.pipeline(("HMGET", keys.lock.encode() + digest, "jid", "name", "type") for digest in digests)
    lives = connection.pipeline(("PTTL", keys.lock.encode() + digest) for digest in digests)
    return [
        LockInfo(_text(digest), _text(jid), _text(name), _text(kind), life / 1000 if life >= 0 else None)
        if jid
        else None
        for digest, (jid, name, kind), life in zip(digests, fields, lives, strict=True)
    ]


def limits(connection: Connection, offset: int, count: int) -> list[LimitInfo | None]:
    """Only a limit with waiters is on record. None stands for one that has just lost its last."""
    keys = connection.keys
    now, ids = totals(connection).time, connection.call("ZRANGE", keys.limits, offset, offset + count - 1)
    rules = connection.pipeline(("HMGET", keys.limit.encode() + id, "size", "per") for id in ids)
    waiters = [sum(places.sizes(connection, sets)) for sets in places.waiting_sets_of(connection, ids)]
    permits = connection.pipeline(
        ("ZCOUNT", keys.permits.encode() + id, now - float(per) if per else "-inf", "+inf")
        for id, (_, per) in zip(ids, rules, strict=True)
    )
    return [
        LimitInfo(_text(id), _whole(size), float(per) if per else None, used, waiting) if size and waiting else None
        for id, (size, per), used, waiting in zip(ids, rules, permits, waiters, strict=True)
    ]


def cron_records(connection: Connection) -> dict[bytes, float]:
    """Each cron's field, and its last tick or when it was first seen."""
    return {field: float(tick) for field, tick in _pairs(connection.call("HGETALL", connection.keys.cron)).items()}
