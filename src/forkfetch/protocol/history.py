"""The history of runs and queues: a hash for each stretch of time, a cell for each name (lua/features/history.lua)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from forkfetch.protocol.keys import ALL_NAMES, NAME_BYTES
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_WRITE = Script("scripts/masters", "write_history")

MINUTE, HOUR, DAY = 60, 3600, 86400

# A cell's fields. Each has 0, since Lua would pack one whose fields count up from 1 as a list.
MICROSECONDS, CRASHED, FIRST_OUTCOME, FIRST_DURATION = 0, 1, 2, 16
REQUEUED, CANCELLED = FIRST_OUTCOME + 3, FIRST_OUTCOME + 5  # As in shared_state.Outcome.
DEPTH, WAIT_MILLISECONDS = 0, 1

Kind = Literal["jobs", "queues"]
Cell = dict[int, int]

_decode_cell = msgspec.msgpack.Decoder(Cell).decode


class Level(NamedTuple):
    """Its buckets are `step` seconds long, and are `kept` for so many more."""

    step: int
    kept: int


# All but those of a minute and of an hour only spare a reader from adding up many short ones.
LEVELS = (
    *(Level(step, DAY) for step in (MINUTE, 10 * MINUTE)),
    *(Level(step, 30 * DAY) for step in (HOUR, 6 * HOUR, 3 * DAY)),
)


class Bucket(NamedTuple):
    step: int
    start: int


class Sample(NamedTuple):
    """Each of a master's has a larger `number` than the one before."""

    number: int
    kind: Kind
    names: list[str]
    cells: list[bytes]


def sample(number: int, kind: Kind, cells: Sequence[tuple[str, Cell]]) -> Sample:
    return Sample(number, kind, [name for name, _ in cells], [msgspec.msgpack.encode(cell) for _, cell in cells])


def write(connection: Connection, identity: str, taken: Sample, age: float) -> None:
    """Safe to repeat. `age` is in seconds, so that only Redis's clock counts."""
    request = {"identity": identity, "number": taken.number, "kind": taken.kind, "names": taken.names}
    connection.run(_WRITE, request | {"levels": LEVELS, "age": age}, *taken.cells)


def stored_name(name: str) -> str:
    return name.encode(errors="replace")[:NAME_BYTES].decode(errors="ignore")


def key(connection: Connection, kind: Kind, bucket: Bucket) -> str:
    return f"{connection.keys.history}{kind}:{bucket.step}:{bucket.start}"


def _cell(text: bytes | None) -> Cell | None:
    try:
        return _decode_cell(text) if text else None
    except ValueError:
        return None


def of_name(connection: Connection, kind: Kind, buckets: Sequence[Bucket], name: str) -> list[Cell | None]:
    return [
        _cell(text) for text in connection.pipeline(("HGET", key(connection, kind, each), name) for each in buckets)
    ]


def of_all_names(
    connection: Connection, kind: Kind, buckets: Sequence[Bucket]
) -> Iterator[tuple[str, list[Cell | None]]]:
    """Each name's cells, but not the total's."""
    texts = defaultdict(list)
    for reply in connection.pipeline(("HGETALL", key(connection, kind, each)) for each in buckets):
        for name, text in zip(reply[::2], reply[1::2], strict=True):
            texts[name].append(text)
    texts.pop(ALL_NAMES.encode(), None)
    return ((name.decode(errors="replace"), list(map(_cell, its))) for name, its in texts.items())
