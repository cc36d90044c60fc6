"""Notes on a job, in the order that they were added. They last as long as its record, and then its result."""

from collections.abc import Sequence

from forkfetch.protocol.scripts import Script, pipelined
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_NOTE = Script("scripts/jobs", "note")

_WAIT_FOR_JOB = 600  # A note may come just before its job, whose enqueue may then fail.


def add(connection: Connection, jid: str, note: bytes) -> list[bytes]:
    """Returns all the job's notes. If the job is yet to be enqueued, its options must say that it `has_notes`."""
    return list(connection.run(_NOTE, {"jid": jid, "ttl": _WAIT_FOR_JOB}, note))


def read(connection: Connection, jid: str) -> list[bytes]:
    return list(connection.call("LRANGE", connection.keys.notes + jid, 0, -1))


def read_each(connection: Connection, jids: Sequence[str]) -> list[list[bytes] | StoreError]:
    return connection.try_each_unless_away((b"LRANGE", connection.keys.notes + jid, 0, -1) for jid in jids)


def add_to_each(connection: Connection, jobs: Sequence[tuple[str, bytes]]) -> list[list[bytes] | StoreError]:
    """`add` for each jid and note, in one round trip. A failover part way through may add a note twice."""
    if len(jobs) == 1:  # It may be large, and is then given more time.
        return [add(connection, *jobs[0])]
    calls = ((_NOTE, {"jid": jid, "ttl": _WAIT_FOR_JOB}, [note]) for jid, note in jobs)
    outcomes = connection.try_each_unless_away(pipelined(connection.keys, calls))
    for at, outcome in enumerate(outcomes):
        if isinstance(outcome, StoreError) and str(outcome).startswith("NOSCRIPT"):  # The slot moved part way through.
            outcomes[at] = add(connection, *jobs[at])
    return outcomes
