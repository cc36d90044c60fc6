from typing import NamedTuple

from forkfetch.system._progress import Timer

LONGEST_SHOWN: int
MOST_RUNS: int  # A run's serial is its row's number plus a multiple of this.

class RunRecord(NamedTuple):
    """`text` is the payload to show or, once the run is done, its result."""

    serial: int
    text_hash: int
    queue: int
    is_done: bool
    sent_in: int
    timed_out: bool
    age: float
    progress: tuple[float, float] | None
    text: bytes

class Look(NamedTuple):
    """How many runs were `interrupted` just now, and how many are `stuck` past their grace, with the serial of one.

    The worker is `frozen` if it has neither heard of a timeout nor taken a step for that long.
    `blocker` is the serial of a run that blocks the loop. If that was interrupted, `blocker_late` has how long ago,
    and whether the worker has heard. `credit` is what this look has added to the others' deadlines.
    """

    interrupted: int
    stuck: int
    one_stuck: int
    frozen: bool
    blocker: int
    blocked_for: float
    credit: float
    blocker_late: tuple[float, bool] | None

def table_bytes(rows: int) -> int: ...

class RunTable:
    on_loop: int
    running: int
    def __init__(self, memory: memoryview) -> None: ...
    def add_row(self) -> RunRow: ...
    def unheard_timeouts(self) -> list[int]: ...
    def reset(self) -> None: ...
    def culprit(self, exit_code: int | None) -> int: ...
    def record(self, serial: int) -> RunRecord | None: ...
    def records(self) -> list[RunRecord]: ...
    def oldest(self, most: int) -> list[RunRecord]: ...
    def cancel(self, hashes: set[int]) -> set[int]: ...
    def look(self, blocked_after: float, grace: float) -> Look: ...

class RunRow(Timer):
    number: int
    interrupted: bool
    def hold(self, text: bytes, queue: int, shown: bytes) -> int: ...
    def finish(self, result: bytes) -> None: ...
    def keep_result(self, position: int, result: bytes) -> bool: ...
    def note_sent(self, exchange: int) -> None: ...
    def free(self) -> None: ...
    def report_progress(self, done: float, total: float) -> None: ...
    def hear_timeout(self) -> bool: ...
    def mark_stuck(self, is_stuck: bool) -> None: ...
