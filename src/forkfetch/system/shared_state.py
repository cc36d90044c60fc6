"""Memory shared by a master and its children. Each word has one writer, apart from marks and deadlines."""

import ctypes
import enum
import mmap
from collections.abc import Iterator

from forkfetch.protocol.keys import NAME_BYTES, OTHER_NAMES
from forkfetch.system._metrics import METRIC_WORDS, JobMetrics
from forkfetch.system._table import MAX_FETCH, JobTable, table_bytes

_FEWEST_SPARE = 3
_MAX_NAMES = 1024
_TEXT_BYTES = 8192


class Outcome(enum.IntEnum):
    """Also the first words of a job's metrics."""

    SUCCEEDED = 0
    RETRIED = 1
    DEAD = 2
    REQUEUED = 3
    DISCARDED = 4
    CANCELLED = 5
    EXPIRED = 6


def _shared(size: int) -> memoryview:
    return memoryview(mmap.mmap(-1, size))


class SharedText:
    """A few lines that one process writes for another to pass on. A read in the middle of a write is garbled."""

    def __init__(self) -> None:
        self._memory = (ctypes.c_char * _TEXT_BYTES).from_buffer(_shared(_TEXT_BYTES))

    def write(self, text: str) -> None:
        self._memory.value = text.encode(errors="replace")[: _TEXT_BYTES - 1]

    def read(self) -> str:
        return self._memory.value.decode(errors="ignore")


class MasterState(ctypes.Structure):
    """The master's own state. Times are `time.monotonic()`."""

    _fields_ = (
        ("last_round", ctypes.c_double),
        ("housekeeper_pulse", ctypes.c_double),
        ("registered", ctypes.c_bool),  # Its last heartbeat was confirmed.
        ("quiet", ctypes.c_bool),
        ("stopping", ctypes.c_bool),
        ("crashes", ctypes.c_int64),
        ("recovered_jobs", ctypes.c_int64),
        ("reaped_locks", ctypes.c_int64),
    )


class WorkerState(ctypes.Structure):
    _fields_ = (
        ("session", ctypes.c_int64),  # Counts the workers that have had this slot.
        ("is_kept", ctypes.c_bool),  # The master keeps a worker here. The other slots are spare, or being left.
        ("can_fetch", ctypes.c_bool),
        ("awaits_result", ctypes.c_bool),  # It has no room, as its jobs are blocked in result().
    )


class MetricsByName:
    """They outlive a worker, and its replacement counts on."""

    def __init__(self) -> None:
        self._used = _shared(8).cast("q")
        self._names = _shared(_MAX_NAMES * NAME_BYTES)
        self._words = _shared(_MAX_NAMES * METRIC_WORDS * 8).cast("q")
        self._rows: dict[bytes, int] = {}
        self._seen: dict[int, bytes] = {}
        self.of_job(OTHER_NAMES)

    def _name(self, row: int) -> bytes:
        return bytes(self._names[row * NAME_BYTES : (row + 1) * NAME_BYTES]).rstrip(b"\0")

    def _row(self, row: int) -> memoryview:
        return self._words[row * METRIC_WORDS : (row + 1) * METRIC_WORDS]

    def of_job(self, job_name: str) -> JobMetrics:
        name, used = job_name.encode()[:NAME_BYTES], self._used[0]
        self._rows.update((self._name(row), row) for row in range(len(self._rows), used))
        if name not in self._rows and used < _MAX_NAMES:
            self._names[used * NAME_BYTES : used * NAME_BYTES + len(name)] = name
            self._used[0] = used + 1
            self._rows[name] = used
        return JobMetrics(self._row(self._rows.get(name, 0)))

    def rows(self) -> Iterator[tuple[str, list[int]]]:
        """Each job's name and words: a count for each Outcome, total nanoseconds, a count for each bucket."""
        for row in range(self._used[0]):
            yield self._name(row).decode(errors="ignore"), self._row(row).tolist()

    def news(self) -> Iterator[tuple[str, dict[int, int]]]:
        """As `rows`, but only the words that have grown since this process last asked, by how much."""
        nothing = bytes(METRIC_WORDS * 8)
        for row in range(self._used[0]):
            now, before = self._row(row).tobytes(), self._seen.get(row, nothing)
            if now != before:
                self._seen[row] = now
                pairs = enumerate(zip(memoryview(now).cast("q"), memoryview(before).cast("q"), strict=True))
                yield self._name(row).decode(errors="ignore"), {at: new - old for at, (new, old) in pairs if new > old}

    def total(self, *outcomes: Outcome) -> int:
        return sum(sum(self._words[outcome : self._used[0] * METRIC_WORDS : METRIC_WORDS]) for outcome in outcomes)


class WorkerSlot:
    """One worker's share, which its replacement takes over. `most_runs` is for a worker with many jobs at once."""

    def __init__(self, number: int, most_runs: int = 0) -> None:
        self.number = number
        self.table = JobTable(_shared(table_bytes(most_runs or MAX_FETCH)))
        self.state = WorkerState.from_buffer(_shared(ctypes.sizeof(WorkerState)))
        self.metrics = MetricsByName()

    @property
    def serial(self) -> str:
        """Names its current session, and no other of this master."""
        return f"{self.number}.{self.state.session}"


class SharedState:
    def __init__(self, workers: int, most_runs: int = 0) -> None:
        """With `most_runs` there are spare slots, for the successors of workers that are finishing their runs.

        The last slot is then for the worker that runs suspects alone.
        """
        self.master_state = MasterState.from_buffer(_shared(ctypes.sizeof(MasterState)))
        spare = max(workers, _FEWEST_SPARE) if most_runs else 0
        self.slots = [WorkerSlot(number, most_runs) for number in range(workers + spare)]
        if most_runs:
            self.slots.append(WorkerSlot(len(self.slots)))
        for slot in self.slots[:workers]:
            slot.state.is_kept = True
        self.failing_in_master, self.failing_in_housekeeper = SharedText(), SharedText()

    @property
    def kept(self) -> list[WorkerSlot]:
        return [slot for slot in self.slots if slot.state.is_kept]

    def failing_duties(self) -> list[str]:
        return [*self.failing_in_master.read().splitlines(), *self.failing_in_housekeeper.read().splitlines()]
