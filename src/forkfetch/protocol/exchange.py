"""What a worker and Redis say to each other in an exchange (lua/scripts/exchange.lua)."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

import msgspec

from forkfetch.protocol import moves
from forkfetch.protocol.limits import Needs, Verdict
from forkfetch.protocol.moves import Answer, Instructions, Move
from forkfetch.protocol.payloads import PayloadLimits, readable
from forkfetch.protocol.places import Place
from forkfetch.protocol.scripts import Script

_EXCHANGE = Script("scripts/exchange", "exchange")

Kind = Literal["c", "t"]  # A job runs as a coroutine, or on a thread.

NOT_ADMITTED, ADMITTED_WITH_PERMITS = "n", "p"  # In a reply's `admitted`. "y" is for a job that needed none.
# What stands for the queue of the last fetch, from a worker that runs many jobs at once or that has had no fetch.
SIDE_BY_SIDE, NO_FETCH_YET = b"", b" "


def script_for(
    limits: PayloadLimits, async_names: Iterable[str] = (), of_both_forms: Iterable[str] = (), fetched_from: str = ""
) -> Script:
    """Given `fetched_from`, jobs are taken from the list with that before the queue's name, and not from the queue."""
    names = "".join([*(f"\n{name}\n" for name in async_names), *(f"\n{name}\t" for name in of_both_forms)])
    return _EXCHANGE.with_constants(
        ASYNC_NAMES=names, MAX_BYTES=limits.max_bytes, LARGEST_FETCHED=limits.largest_stored, FETCHED_FROM=fetched_from
    )


def fetch_holder(number: int, position: int = 0) -> str:
    """The holder of the permits that the fetch in that exchange gave to the job at that position."""
    return f"{number}.{position}"


class Ask(msgspec.Struct, gc=False):
    """The job on `list` asks to start, and to take its permits as `holder`."""

    list: Place
    holder: str
    needs: Needs


class Refund(msgspec.Struct, gc=False):
    """A holder's permits, and the starts that it took from these rates, for a job that was not called with them."""

    holder: str
    rates: list[str]

    @classmethod
    def of_fetched(cls, holder: str, text: bytes) -> "Refund":
        header = job.header if (job := readable(text)) else None
        return cls(holder, header.limit_ids(of_rates=True) if header else [])


Success = tuple[bytes, bytes, str, str]  # Of a job that has a token: its text, its result or b"", its jid, that token.


class Settled(NamedTuple):
    """Jobs that leave one working list. Those that are `done` need only be removed."""

    list: Place
    done: Sequence[bytes]
    succeeded: Sequence[Success]
    moves: Sequence[Move]


class Fetch(msgspec.Struct, frozen=True, gc=False):
    """Up to `most` jobs, from the first of the queues in `order` that has any, onto the list with that `prefix`."""

    prefix: bytes
    order: Sequence[bytes]
    most: int
    admits: bool
    room: dict[Kind, int] | None = None


class _SettledRequest(msgspec.Struct, omit_defaults=True, gc=False):
    list: Place
    done: int = 0
    jids: Sequence[str] | None = None  # Of those that succeeded.
    tokens: Sequence[str] | None = None
    moves: Sequence[Instructions] | None = None


class Request(msgspec.Struct, omit_defaults=True, gc=False):
    """What a plain job has no use for. `frees` are holders."""

    refunds: Sequence[Refund] | None = None
    asks: list[Ask] | None = None
    frees: Sequence[str] | None = None
    settled: list[_SettledRequest] | None = None
    room: dict[Kind, int] | None = None
    needs_room: bool = False  # It stores more than it frees, and so waits if workers have used up their allowance.
    most_if_short: int | None = None  # The most jobs to fetch if Redis is short of room, in place of 1.


class Failed(msgspec.Struct, gc=False):
    failure: str


class Reply(msgspec.Struct, gc=False):
    source: int = 0  # The position, in the fetch's order, of the queue that it took from.
    jobs: list[bytes] = []
    kinds: str = ""  # A Kind for each job, if the fetch had a `room`.
    admitted: str = ""  # A letter for each job, if any has a header.
    verdicts: tuple[Verdict | int | Failed, ...] = ()  # For each ask. A number is the position of a limit that is full.
    answers: tuple[Answer, ...] = ()  # For each move.
    is_short_of_room: bool = False
    problems: tuple[str, ...] = ()


_decode_reply = msgspec.json.Decoder(Reply).decode


def read_reply(items: list[Any]) -> Reply:
    last = items.pop()
    reply = Reply(last) if type(last) is int else _decode_reply(last)
    reply.jobs = items
    return reply


class Exchange:
    """One numbered request, which is sent again for as long as it is in doubt.

    `growth` is how many more bytes its failures and results take than their jobs did.
    """

    __slots__ = ("arguments", "early_reply", "growth", "number", "request")

    def __init__(
        self,
        names: tuple[bytes, bytes],
        number: int,
        last_queue: bytes,
        fetch: Fetch,
        *,
        is_all_done: bool = False,
        refunds: Sequence[Refund] = (),
        asks: Sequence[tuple[Ask, bytes]] = (),
        frees: Sequence[str] = (),
        settled: Sequence[Settled] = (),
    ) -> None:
        """With `is_all_done`, every job of the last fetch has succeeded, and its list is deleted."""
        self.number, self.growth = number, 0
        self.early_reply: Any = None  # If it was sent behind a wait for a job.
        self.request = request = Request(refunds or None, None, frees or None, None, fetch.room)
        # What every exchange has goes by position: in the request it cost Redis a third more for a plain job.
        counts = b"%d" % number, b"%d" % fetch.most, b"%d" % fetch.admits, b"all done" if is_all_done else b""
        self.arguments = [*names, fetch.prefix, last_queue, *counts, b"%d" % len(fetch.order), *fetch.order]
        if asks:
            request.asks = [ask for ask, _ in asks]
            self.arguments += [text for _, text in asks]
        if settled:
            request.settled = [self._add(each, is_all_done) for each in settled]

    def _add(self, settled: Settled, is_all_done: bool) -> _SettledRequest:
        request = _SettledRequest(settled.list, len(settled.done), moves=[one.how for one in settled.moves])
        self.arguments += settled.done
        if settled.succeeded:
            texts, results, request.jids, request.tokens = zip(*settled.succeeded, strict=True)
            self.arguments += results if is_all_done else chain.from_iterable(zip(results, texts, strict=True))
            self.growth += sum(map(len, results)) - sum(map(len, texts))
        if settled.moves:
            self.arguments += moves.payloads(settled.moves)
            self.growth += sum(one.growth for one in settled.moves)
        return request
