"""Apps with one job, which waits and then stamps its cell. It calls a web service if given one, or else sleeps."""

import os

# The producer is given none of these.
AT_ONCE = int(os.environ.get("BENCH_AT_ONCE", 1))  # In each process.
SECONDS = float(os.environ.get("BENCH_SECONDS", 0))
HTTP_PORT = int(os.environ.get("BENCH_HTTP_PORT", 0))
