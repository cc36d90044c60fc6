"""The session in which `capture` fetches its jobs and asks to start them."""

from collections.abc import Sequence
from functools import cache, cached_property

from forkfetch.protocol import exchange, registry
from forkfetch.protocol.exchange import SIDE_BY_SIDE, Ask, Fetch, Reply
from forkfetch.protocol.limits import Needs, Verdict
from forkfetch.protocol.payloads import Payload, PayloadLimits
from forkfetch.protocol.session_client import SessionClient
from forkfetch.protocol.sessions import Session
from forkfetch.redis import Connection

QUEUE = "default"  # It holds every job, whatever queue the job's payload names.

_IDENTITY = "capture"

_script_for = cache(exchange.script_for)  # Rendering it would be most of the time that a short test takes.


class CapturedSession:
    """Its jobs count as running side by side, since one may wait for another's result."""

    def __init__(self, connection: Connection, limits: PayloadLimits) -> None:
        self._connection = connection
        self._limits = limits
        self._session = Session(connection.keys, _IDENTITY, "1", [QUEUE])
        self.working_list = self._session.place(0)

    @cached_property
    def _client(self) -> SessionClient:
        """A test that runs no job does not pay for this."""
        registry.beat(self._connection, _IDENTITY, registry.Entry(), registry.Counts(), registry.Counts(), {})
        client = SessionClient(self._session, _script_for(self._limits), self._limits)
        client.open(self._connection, (), (), ())
        return client

    def fetch(self) -> Payload | None:
        """It tries twice, since the plain lane still has one turn after its last job has been cancelled."""
        queues = [QUEUE.encode()]
        jobs = self._exchange(queues, ()).jobs or self._exchange(queues, ()).jobs
        return Payload(jobs[0]) if jobs else None

    def ask(self, job: Payload, needs: Needs) -> Verdict:
        [answer] = self._exchange((), [(Ask(self.working_list, "", needs), job.text)]).verdicts
        if isinstance(verdict := self._client.verdict(needs, answer), Exception):
            raise verdict
        assert isinstance(verdict, str)
        return verdict

    def _exchange(self, queues: Sequence[bytes], asks: Sequence[tuple[Ask, bytes]]) -> Reply:
        fetch = Fetch(self._session.prefix().encode(), queues, 1, admits=False)
        reply = self._client.send(self._connection, self._client.next_exchange(SIDE_BY_SIDE, fetch, asks=asks))
        assert reply is not None
        return reply
