"""Passes on to this master's workers the word that a job which they are running is cancelled."""

from forkfetch.protocol import cancels
from forkfetch.protocol.payloads import readable
from forkfetch.redis import Connection
from forkfetch.system._table import hash_of
from forkfetch.system.process_context import ProcessContext


class Cancels:
    """It brings a run's deadline forward to now. From there the master and the worker act as for a timeout."""

    def __init__(self, context: ProcessContext) -> None:
        self._identity, self._slots = context.identity, context.shared.slots
        self._hashes: dict[tuple[str, str], int] = {}  # By working list and jid, so that each job is read once.
        self._gone: list[str] = []

    def step(self, connection: Connection) -> None:
        by_list = cancels.cancelling_here(connection, self._identity, self._gone)
        wanted = {(key, jid) for key, jids in by_list.items() for jid in jids}
        self._hashes = {job: text_hash for job, text_hash in self._hashes.items() if job in wanted}
        for key in {key for key, _ in wanted - self._hashes.keys()}:
            for text in connection.call("LRANGE", key, 0, -1):
                if (job := readable(text)) and job.jid in by_list[key]:
                    self._hashes[key, job.jid] = hash_of(text)
        hashes, running = set(self._hashes.values()), set[int]()
        for slot in self._slots:
            running |= slot.table.cancel(hashes)
        self._gone = [jid for _, jid in wanted - self._hashes.keys()]
        self._hashes = {job: text_hash for job, text_hash in self._hashes.items() if text_hash in running}
