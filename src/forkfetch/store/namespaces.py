"""The other namespaces of a database, or of a whole Cluster."""

import re

from forkfetch.store import scans
from forkfetch.store.connection import Connection, cluster

_SIGN_OF_JOBS = re.compile(rb"(?:\{([^{}]+)\}:)?(?:queues|schedule|retry)")
_LIKE_A_SIGN = "*[qsr][uce][eht][uer][edy]*"  # The first five letters of each, since a pattern has no "or".


def others(connection: Connection) -> list[str]:
    """Those that have had jobs. "" stands for the keys that have no namespace."""
    names = set()
    for address in cluster.primaries(connection):
        with Connection(address) as node:
            signs = filter(None, map(_SIGN_OF_JOBS.fullmatch, scans.keys(node, _LIKE_A_SIGN)))
            names |= {(sign[1] or b"").decode(errors="replace") for sign in signs}
    return sorted(names - {connection.address.namespace})
