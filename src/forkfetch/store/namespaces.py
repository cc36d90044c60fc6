"""The other namespaces of a database, or of a whole Cluster."""

import re
from collections.abc import Iterator

from forkfetch.store.connection import Connection, cluster

_SIGN_OF_JOBS = re.compile(rb"(?:\{([^{}]+)\}:)?(?:queues|schedule|retry)")
_LIKE_A_SIGN = "*[qsr][uce][eht][uer][edy]*"  # The first five letters of each, since a pattern has no "or".


def scan(connection: Connection, pattern: str, kind: str | None = None) -> Iterator[bytes]:
    """The keys of the one server that this is connected to. One may come twice."""
    cursor, of_kind = None, ("TYPE", kind) if kind else ()
    while cursor != b"0":
        cursor, found = connection.call("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 2000, *of_kind)
        yield from found


def others(connection: Connection) -> list[str]:
    """Those that have had jobs. "" stands for the keys that have no namespace."""
    names = set()
    for address in cluster.primaries(connection):
        with Connection(address) as node:
            signs = filter(None, map(_SIGN_OF_JOBS.fullmatch, scan(node, _LIKE_A_SIGN)))
            names |= {(sign[1] or b"").decode(errors="replace") for sign in signs}
    return sorted(names - {connection.address.namespace})
