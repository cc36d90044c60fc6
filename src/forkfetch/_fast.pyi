from collections.abc import Callable
from enum import IntEnum
from typing import Any, TypeVar

from forkfetch.store.connection._resp import RespSocket

_T = TypeVar("_T")

MAX_FETCH: int
METRIC_WORDS: int
TABLE_BYTES: int

class Mark(IntEnum):
    UNSTARTED = 0
    RUNNING = 1
    DONE = 2
    MOVED = 3
    RECLAIMED = 4

def next_fetch_size(size: int, ran: int, elapsed_ns: int, most: int) -> int: ...

class ProgressTable:
    finish: Callable[[Any], Any]
    halted: bool
    fetch_number: int
    count: int
    queue: int
    fetch_age: float
    job_age: float
    interrupted: bool
    def __init__(self, memory: memoryview) -> None: ...
    def reset(self) -> None: ...
    def halt(self) -> None: ...
    def forget_fetch(self) -> None: ...
    def entries(self) -> list[tuple[int, int]]: ...
    def reclaim_unstarted(self, fetch_number: int) -> None: ...
    def claim_interrupt(self) -> bool: ...
    def claim_kill(self, grace: float) -> bool: ...
    def call(
        self, function: Callable[..., _T], args: tuple[Any, ...], kwargs: dict[str, Any] | None, timeout: float
    ) -> _T: ...

class JobMetrics:
    def __init__(self, words: memoryview) -> None: ...
    def record(self, outcome: int, elapsed_ns: int) -> None: ...

class Route:
    def __init__(
        self,
        function: Callable[..., object],
        decode_positional: Callable[[Any], tuple[Any, ...]],
        decode_any: Callable[[Any, Any], tuple[tuple[Any, ...], dict[str, Any]]],
        timeout: float,
        of_job: JobMetrics,
    ) -> None: ...

class Loop:
    running: bytes | None
    jobs_run: int
    abandoned: bool
    def __init__(
        self,
        table: ProgressTable,
        routes: dict[str, Route],
        decode: Callable[[bytes], object],
        run_other: Callable[[bytes], bool],
        on_raise: Callable[[bytes, BaseException, int], None],
        max_bytes: int,
        max_nesting: int,
        prefetch: int,
    ) -> None: ...
    def fetch(self, resp: RespSocket, command: tuple[object, ...], most: int) -> int | None: ...
    def run(self) -> None: ...
    def forget_done(self) -> None: ...
