"""--max-memory."""

from forkfetch.logs.logger import log
from forkfetch.system import portable

_MB = 1024 * 1024
_WARM_UP = 2 * _MB  # What a new worker's first jobs add, even if they do nothing.


class MemoryCap:
    """Make it when the worker is ready for its first job."""

    def __init__(self, megabytes: int) -> None:
        self._most = megabytes * _MB
        if (baseline := portable.rss_bytes() + _WARM_UP) >= self._most:
            log.warning(
                "--max-memory %d is below the %d MB that a worker starts with, so twice that applies.",
                megabytes, baseline // _MB,
            )  # fmt: skip
            self._most = 2 * baseline

    def is_exceeded(self, jobs_run: int) -> bool:
        used = portable.rss_bytes()
        if used <= self._most:
            return False
        if jobs_run == 1:
            log.warning(
                "Leaving at %d MB, over --max-memory after one job. If every job needs that much, raise the cap.",
                used // _MB,
            )
        else:
            log.info("Leaving at %d MB, which is over --max-memory.", used // _MB)
        return True
