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
    frees_permits: bool = False
    moves: list[Instructions] | None = None
    admit: Start | None = None


class Reply(msgspec.Struct, gc=False):
    """`turn` is the position, in the order asked for, of the queue that was fetched from.

    `admitted` has the positions of the jobs that the fetch admitted. `permits` are those that the list now holds.
    `verdict` is the admission's, where a number is the position of a limit that is full.
    """

    turn: int = 0
    admitted: frozenset[int] = frozenset()
    permits: tuple[str, ...] = ()
    first_move: Answer | None = None
    verdict: Verdict | int | None = None


_decode_reply = msgspec.json.Decoder(Reply).decode


class Exchange:
    """Redis acts on each number once, and answers a repeat as it did the first time. So one in doubt is sent again.

    `queue` names the working list of the last fetch. `done` are jobs on it that need nothing but to be removed.
    It then admits a job, or gives back the rest and fetches up to `most` from the first queue in `order` with any.
    """

    __slots__ = ("_arguments", "_request")

    def __init__(
        self,
        session: Session,
        number: int,
        queue: bytes,
        ready: list[Move],
        done: list[bytes],
        frees_permits: bool,
        admit: tuple[Start, bytes] | None = None,
        most: int = 0,
        order: Sequence[bytes] = (),
        rules: bytes = b"",
    ) -> None:
        # What every exchange has goes by position: in a header it cost Redis a third more for a plain job.
        self._arguments = [*session.names, queue, b"%d" % number, b"%d" % most, rules, b"%d" % len(order), *order]
        self._request = _Request(frees_permits)
        if admit is not None:
            self._request.admit = admit[0]
            self._arguments.append(admit[1])
        if ready:
            self._request.moves = [move.how for move in ready]
            self._arguments += moves.payloads(ready)
        self._arguments += done

    def send(self, connection: Connection) -> tuple[Reply, list[bytes]] | None:
        """Also gives the jobs fetched. None if the session is fenced off, or Redis has forgotten its last exchange."""
        jobs = connection.run(_EXCHANGE, self._request, *self._arguments)
        if jobs is None:
            return None
        reply = jobs.pop()
        return Reply(reply) if type(reply) is int else _decode_reply(reply), jobs
