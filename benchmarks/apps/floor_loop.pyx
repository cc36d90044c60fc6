# cython: language_level=3
"""forkfetch's loop with no bookkeeping: no fence, progress table, limits on payloads, context or metrics."""


def drain(resp, tuple command, decode, dict routes):
    cdef list done = []
    while True:
        done = resp.request((*command, *done))
        if not done:
            return
        for payload in done:
            envelope = decode(payload)
            function, decode_arguments = routes[envelope.name]
            function(*decode_arguments(envelope.args))
