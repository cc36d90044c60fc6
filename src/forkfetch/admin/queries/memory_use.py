"""An estimate of how many bytes each kind of data takes in Redis."""

from collections import Counter
from itertools import islice
from typing import Literal

from forkfetch.protocol import scans
from forkfetch.protocol.keys import Keys
from forkfetch.redis import Connection

Kind = Literal[
    "queued", "waiting", "scheduled", "retrying", "dead", "results", "batches", "records", "locks", "history", "others"
]

_STEP = 500


def _prefixes(keys: Keys) -> dict[Kind, tuple[str, ...]]:
    return {
        "queued": (keys.queue, keys.lane, keys.working),
        "waiting": (keys.waiting, keys.tickets),
        "results": (keys.result, keys.ended, keys.notes),
        "batches": (keys.results, keys.batch, keys.members, keys.unreleased, keys.added, keys.duplicates),
        "records": (keys.checkpoint,),
        "locks": (keys.lock,),
        "history": (keys.history,),
    }


def _sizes(connection: Connection, names: list[bytes]) -> list[int]:
    steps = (names[first : first + _STEP] for first in range(0, len(names), _STEP))
    replies = (connection.pipeline(("MEMORY", "USAGE", name, "SAMPLES", 20) for name in step) for step in steps)
    return [size or 0 for reply in replies for size in reply]


def by_kind(connection: Connection, most_keys: int) -> Counter[Kind]:
    """The sets and queues are measured. Keys that can be many are judged by the first `most_keys` of a scan."""
    keys = connection.keys
    known: dict[str, Kind] = {keys.schedule: "scheduled", keys.retry: "retrying", keys.dead: "dead"}
    known |= {keys.records: "records", keys.payloads: "records", keys.locks: "locks"}
    measured = {name.encode(): kind for name, kind in known.items()}
    queues = islice(connection.call("SMEMBERS", keys.queues), most_keys)
    measured |= dict.fromkeys((keys.queue.encode() + queue for queue in queues), "queued")
    totals = Counter[Kind]()
    for kind, size in zip(measured.values(), _sizes(connection, list(measured)), strict=True):
        totals[kind] += size

    scanned = list(islice(scans.keys(connection, "*"), most_keys))
    weight = connection.call("DBSIZE") / most_keys if len(scanned) == most_keys else 1
    ours = [name for name in scanned if name not in measured and name.startswith(keys.prefix.encode())]
    prefixes = [(prefix.encode(), kind) for kind, each in _prefixes(keys).items() for prefix in each]
    kinds = {name: kind for name in ours for prefix, kind in prefixes if name.startswith(prefix)}
    for kind, size in zip(kinds.values(), _sizes(connection, list(kinds)), strict=True):
        totals[kind] += int(size * weight)
    return totals
