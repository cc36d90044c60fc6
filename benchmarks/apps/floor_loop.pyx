# cython: language_level=3
"""forkfetch's loop with no bookkeeping: no fence, progress table, limits on payloads, context or metrics."""

from forkfetch.redis._resp import pack


def drain(resp, tuple command, decode, dict routes):
    cdef list jobs
    while jobs := resp.request(pack(command)):
        for payload in jobs:
            envelope = decode(payload)
            function, decode_arguments = routes[envelope.name]
            function(*decode_arguments(envelope.args))
