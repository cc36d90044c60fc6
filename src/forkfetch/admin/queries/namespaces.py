"""Finding the namespaces that are in use."""

import re

from forkfetch.protocol import scans
from forkfetch.redis import Connection
from forkfetch.redis.address import Address

_SIGN_OF_USE = re.compile(rb"(?:\{([^{}]+)\}:)?(?:queues|schedule|retry|processes|forkfetch:schedules)")
_LIKE_A_SIGN = "*[qsrp][ucer][ehto][uerc][edy]*"  # The first five letters of each, since a pattern has no "or".


def on_server(address: Address) -> set[str]:
    """Those that have had jobs or masters. "" stands for the keys that have no namespace."""
    with Connection(address) as connection:
        signs = filter(None, map(_SIGN_OF_USE.fullmatch, scans.keys(connection, _LIKE_A_SIGN)))
        return {(sign[1] or b"").decode(errors="replace") for sign in signs}
