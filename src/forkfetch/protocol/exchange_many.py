"""The exchange of a worker that runs many jobs at once. Its working lists keep the running jobs between exchanges."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from forkfetch.protocol import problems
from forkfetch.protocol.limits import Start, Verdict
from forkfetch.protocol.moves import Answer, Instructions
from forkfetch.protocol.payloads import PayloadLimits
from forkfetch.protocol.scripts import Script
from forkfetch.redis import Connection

_EXCHANGE = Script("workers/exchange_many")

Kind = Literal["c", "t"]  # A job runs as a coroutine, or on a thread.


def script_for(async_names: Iterable[str], of_both_forms: Iterable[str], limits: PayloadLimits) -> Script:
    names = "".join([*(f"\n{name}\n" for name in async_names), *(f"\n{name}\t" for name in of_both_forms)])
    return _EXCHANGE.with_constants(
        ASYNC_NAMES=names, MAX_BYTES=limits.max_bytes, LARGEST_FETCHED=limits.largest_stored
    )


class Admit(msgspec.Struct, gc=False):
    """`holder` is the name under which the run takes its permits."""

    queue: str
    holder: str
    start: Start


class Settled(msgspec.Struct, omit_defaults=True):
    """Jobs that leave one working list. `done` need only be removed. Recent ones are looked for from its new end."""

    queue: str
    is_recent: bool = False
    moves: list[Instructions] = []
    done: int = 0


class Fetch(msgspec.Struct, gc=False):
    """From the first of these queues that has a job for which there is room."""

    order: Sequence[str]
    most: int
    room: dict[Kind, int]


class Request(msgspec.Struct, omit_defaults=True):
    """Redis acts on each number once, and answers a repeat as it did the first time."""

    identity: str
    session: str
    lists: str
    number: int
    admits: list[Admit] = []
    frees: list[str] = []
    settled: list[Settled] = []
    fetch: Fetch | None = None


class Failed(msgspec.Struct, gc=False):
    failure: str


class Reply(msgspec.Struct, gc=False):
    """`kinds` has a Kind for each job fetched from `queue`. A verdict that is a number is a full limit's position."""

    verdicts: tuple[Verdict | int | Failed, ...] = ()
    answers: tuple[Answer, ...] = ()
    queue: str = ""
    kinds: str = ""
    problems: tuple[str, ...] = ()


_decode_reply = msgspec.json.Decoder(Reply).decode


def send(
    connection: Connection, script: Script, request: Request, payloads: list[bytes]
) -> tuple[Reply, list[bytes]] | None:
    """Also gives the jobs fetched. None if the session is fenced off, or Redis has forgotten its last exchange."""
    jobs = connection.run(script, request, *payloads)
    if jobs is None:
        return None
    reply = _decode_reply(jobs.pop())
    problems.log_all(script, reply.problems)
    return reply, jobs
