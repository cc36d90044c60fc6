"""The exchange: a worker's one call to Redis. It carries the outcomes that are ready, then an admission or a fetch."""

from collections.abc import Sequence

import msgspec

from forkfetch.store import moves
from forkfetch.store.connection import Connection
from forkfetch.store.limits import Start, Verdict
from forkfetch.store.moves import Answer, Instructions, Move
from forkfetch.store.scripts import Script
from forkfetch.store.sessions import Session

_EXCHANGE = Script("workers/exchange")


class _Request(msgspec.Struct, omit_defaults=True, gc=False):
    identity: str
    session: str
    lists: str
    queue: str
    number: int
    frees_permits: bool = False
    moves: list[Instructions] | None = None
    admit: Start | None = None
    most: int = 0
    order: Sequence[str] | None = None


class Reply(msgspec.Struct, gc=False):
    """`verdict` is the admission's; a number is the position of a limit that is full.

    `admitted` has the positions of the jobs that the fetch admitted. `permits` are those that the list now holds.
    """

    first_move: Answer | None = None
    verdict: Verdict | int | None = None
    queue: str | None = None
    admitted: frozenset[int] = frozenset()
    permits: tuple[str, ...] = ()


_decode_reply = msgspec.json.Decoder(Reply).decode


class Exchange:
    """Redis acts on each number once, and answers a repeat as it did the first time. So one in doubt is sent again.

    `queue` names the working list of the last fetch. `done` are jobs on it that need nothing but to be removed.
    """

    __slots__ = ("_admitting", "_outcomes", "_request", "_rules")

    def __init__(
        self, session: Session, number: int, queue: str, ready: list[Move], done: list[bytes], frees_permits: bool
    ) -> None:
        self._request = _Request(session.identity, session.serial, session.list_prefix, queue, number, frees_permits)
        self._rules = self._admitting = b""
        self._outcomes = done
        if ready:
            self._request.moves = [move.how for move in ready]
            self._outcomes = moves.payloads(ready) + done

    def then_admit(self, start: Start, text: bytes) -> "Exchange":
        self._request.admit, self._admitting = start, text
        return self

    def then_fetch(self, most: int, order: Sequence[str], rules: bytes) -> "Exchange":
        """From the first queue in `order` that has jobs. Those left on the list are given back."""
        self._request.most, self._request.order, self._rules = most, order, rules
        return self

    def send(self, connection: Connection) -> tuple[Reply, list[bytes]] | None:
        """Also gives the jobs fetched. None if the session is fenced off, or Redis has forgotten its last exchange."""
        jobs = connection.run(_EXCHANGE, self._request, self._rules, self._admitting, *self._outcomes)
        return None if jobs is None else (_decode_reply(jobs.pop()), jobs)
