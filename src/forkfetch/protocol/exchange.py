"""The exchange: a worker's one call to Redis. It carries the outcomes that are ready, then an admission or a fetch."""

from collections.abc import Sequence
from typing import Any

import msgspec

from forkfetch.protocol import moves, problems
from forkfetch.protocol.limits import JobNeeds, Limit, Start, Verdict
from forkfetch.protocol.moves import Answer, Instructions, Move
from forkfetch.protocol.payloads import PayloadLimits, encode
from forkfetch.protocol.queue_watch import QueueWatch
from forkfetch.protocol.scripts import Script
from forkfetch.protocol.sessions import Session
from forkfetch.redis import Connection
from forkfetch.redis._resp import pack

_EXCHANGE = Script("workers/exchange")


def script_for(known: list[JobNeeds], limits: PayloadLimits, fetched_from: str = "") -> Script:
    """The exchange of an app that has these jobs, which its fetches can then admit.

    Given `fetched_from`, jobs are taken from the list with that before the queue's name, and not from the queue.
    """
    needs = "".join(f"\n{_json(each.name)}\t{_json(each)}" for each in known)
    return _EXCHANGE.with_constants(
        KNOWN_NEEDS=needs, MAX_BYTES=limits.max_bytes, LARGEST_FETCHED=limits.largest_stored, FETCHED_FROM=fetched_from
    )


def _json(value: object) -> str:
    return encode(value).decode()


class Request(msgspec.Struct, omit_defaults=True, gc=False):
    """What a plain job has no use for. `unused_rates` gave the last fetch a start for a job that was not called."""

    frees_permits: bool = False
    unused_rates: list[str] | None = None
    moves: list[Instructions] | None = None
    admit: Start | None = None


class Reply(msgspec.Struct, gc=False):
    """`turn` is the position, in the order asked for, of the queue that was fetched from.

    `admitted` has the positions of the jobs that the fetch admitted. `granted` has the first one's limits.
    `verdict` is the admission's, where a number is the position of a limit that is full. If there was an error
    instead, that is the `failure`.
    `woke_waiter` says that a job was not admitted because this very exchange woke a waiter on one of its limits.
    """

    turn: int = 0
    admitted: frozenset[int] = frozenset()
    granted: tuple[Limit, ...] = ()
    has_permits: bool = False
    woke_waiter: bool = False
    first_move: Answer | None = None
    verdict: Verdict | int | None = None
    failure: str | None = None
    problems: tuple[str, ...] = ()


_decode_reply = msgspec.json.Decoder(Reply).decode


class Exchange:
    """Redis acts on each number once, and answers a repeat as it did the first time. So one in doubt is sent again.

    `queue` names the working list of the last fetch. `done` are jobs on it that need nothing but to be removed,
    or None if that goes for all that the fetch brought.
    Then it admits `request.admit`, whose text is `in_hand`. Or, given an `order`, it gives back what is left and
    fetches up to `most` from the first of those queues that has any.
    """

    __slots__ = ("_arguments", "_early_reply", "_request")

    def __init__(
        self,
        session: Session,
        number: int,
        queue: bytes,
        request: Request,
        ready: list[Move],
        done: list[bytes] | None,
        in_hand: bytes = b"",
        most: int = 0,
        order: Sequence[bytes] = (),
        fetch_admits: bool = False,
    ) -> None:
        # What every exchange has goes by position: in a header it cost Redis a third more for a plain job.
        all_done = b"all done" if done is None else b""
        counts = b"%d" % number, b"%d" % most, b"%d" % fetch_admits, all_done, b"%d" % len(order)
        self._request, self._arguments = request, [*session.names, queue, *counts, *order]
        if request.admit is not None:
            self._arguments.append(in_hand)
        if ready:
            request.moves = [move.how for move in ready]
            self._arguments += moves.payloads(ready)
        self._arguments += done or ()
        self._early_reply: Any = None

    def send_behind(self, watch: QueueWatch, script: Script, called_off_by: int) -> None:
        """Have Redis make it as soon as the watch finds a job. `send` then has the reply, or else sends it again."""
        by_hash = script.rendered_for(watch.connection.keys).by_hash
        command = pack((*by_hash, encode(self._request)), tuple(self._arguments))
        self._early_reply = watch.reply_to(command, called_off_by)

    def send(self, connection: Connection, script: Script) -> tuple[Reply, list[bytes]] | None:
        """Also gives the jobs fetched. None if the session is fenced off, or Redis has forgotten its last exchange."""
        jobs = self._early_reply or connection.run(script, self._request, *self._arguments)
        self._early_reply = None
        if jobs is None:
            return None
        reply = jobs.pop()
        if type(reply) is int:
            return Reply(reply), jobs
        decoded = _decode_reply(reply)
        if decoded.problems:
            problems.log_all(script, decoded.problems)
        return decoded, jobs
