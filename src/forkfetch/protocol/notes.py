"""Notes kept with a job's status, in the order they were added."""

from collections.abc import Sequence
from typing import Any

from forkfetch.protocol.scripts import Script, pipelined
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_NOTE = Script("jobs/note")

_WAIT_FOR_JOB = 600  # A note may come just before its job, whose enqueue may then fail.


def _in_order(reply: list[Any]) -> list[bytes]:
    record = dict(zip(reply[::2], reply[1::2], strict=True))
    return [record[b"note %d" % number] for number in range(1, int(record.get(b"notes", 0)) + 1)]


def add(connection: Connection, jid: str, note: bytes) -> list[bytes]:
    """Returns all the job's notes."""
    return _in_order(connection.run(_NOTE, {"jid": jid, "ttl": _WAIT_FOR_JOB}, note))


def read(connection: Connection, jid: str) -> list[bytes]:
    return _in_order(connection.call("HGETALL", connection.keys.status + jid))


def read_each(connection: Connection, jids: Sequence[str]) -> list[list[bytes] | StoreError]:
    replies = connection.try_each_unless_away((b"HGETALL", connection.keys.status + jid) for jid in jids)
    return [reply if isinstance(reply, StoreError) else _in_order(reply) for reply in replies]


def add_to_each(connection: Connection, jobs: Sequence[tuple[str, bytes]]) -> list[list[bytes] | StoreError]:
    """`add` for each jid and note, in one round trip. A failover part way through may add a note twice."""
    if len(jobs) == 1:  # It may be large, and is then given more time.
        return [add(connection, *jobs[0])]
    calls = ((_NOTE, {"jid": jid, "ttl": _WAIT_FOR_JOB}, [note]) for jid, note in jobs)
    replies = connection.try_each_unless_away(pipelined(connection.keys, calls))
    outcomes = [reply if isinstance(reply, StoreError) else _in_order(reply) for reply in replies]
    for at, outcome in enumerate(outcomes):
        if isinstance(outcome, StoreError) and str(outcome).startswith("NOSCRIPT"):  # The slot moved part way through.
            outcomes[at] = add(connection, *jobs[at])
    return outcomes
