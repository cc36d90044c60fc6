from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar, type_check_only

from forkfetch.api.context import JobContext
from forkfetch.api.definition import Definition
from forkfetch.api.registry import JobRegistry
from forkfetch.errors import Interruption
from forkfetch.producer.additions import Added
from forkfetch.producer.client import Client
from forkfetch.protocol.payloads import Payload
from forkfetch.protocol.places import Place
from forkfetch.system._table import Row
from forkfetch.worker.driver import Driver
from forkfetch.worker.outcomes import Outcomes
from forkfetch.worker.result_waits import ResultWaits

_T = TypeVar("_T")

@type_check_only
class _Admission(Protocol):
    def before_decoding(self, run: Run) -> bool: ...
    def before_calling(self, run: Run) -> bool: ...

class _Host(Protocol):
    @property
    def result_waits(self) -> ResultWaits: ...
    @property
    def place(self) -> Place: ...
    @property
    def is_late(self) -> bool: ...
    @property
    def stopping(self) -> bool: ...
    def report_progress(self, run: Run, done: float, total: float) -> None: ...
    def end_leftovers(self, run: Run, error: BaseException | None) -> None: ...

def next_fetch_size(size: int, ran: int, elapsed_ns: int, span_ns: int, most: int) -> int: ...

class Run:
    executor: Executor
    text: bytes
    queue: str
    admitted: str
    header_limits: str | None
    token: str | None
    is_ordinary: bool
    lacks_own_ttl: bool
    args: tuple[Any, ...] | None
    kwargs: dict[str, Any] | None
    was_called: bool
    has_returned: bool
    timed_out: bool
    is_over: bool
    is_unaware_of_kill: bool
    is_cancelled: bool
    timeout_ns: int
    result_ttl: float | None
    resumed_from: bytes | None
    additions: Added | None
    stored_result: bytes
    result: Any
    wait_instead: Callable[[Run, Awaitable[Any]], Any] | None
    middleware: list[Callable[..., Any]]
    @property
    def definition(self) -> Definition | None: ...
    @property
    def job(self) -> Payload: ...
    @property
    def job_context(self) -> JobContext: ...
    def call(self, function: Callable[..., _T], *args: Any, least_timeout: float = 0) -> _T: ...
    def interruption(self) -> Interruption: ...
    def stop_clock(self, for_last: float, for_next: float) -> None: ...
    def note_resumed(self, checkpoint: bytes) -> None: ...
    def awaited(self, value: object) -> Any: ...
    def call_from(self, depth: int) -> Any: ...
    def call_function(self) -> Any: ...

class Executor:
    client: Client
    registry: JobRegistry
    host: _Host | None
    wait: Callable[[Awaitable[Any]], Any]
    on_start: Callable[[Run], None] | None
    clock: Callable[[], float]
    current: Run | None
    def __init__(
        self,
        client: Client,
        row: Row,
        wait: Callable[[Awaitable[Any]], Any],
        *,
        admission: _Admission | None = None,
        host: _Host | None = None,
        default_timeout: float = 0,
        plans: dict[str, Any] | None = None,
    ) -> None: ...
    def new_run(self, text: bytes, queue: str, admitted: str = "n") -> Run: ...
    def perform(self, run: Run, has_permits: bool = False) -> bool: ...
    def read(self, run: Run) -> None: ...
    def decode(self, run: Run) -> None: ...

class Settler:
    on_success: Callable[[Run, int], None] | None
    def __init__(self, executor: Executor, driver: Driver, outcomes: Outcomes) -> None: ...

class SingleRun(Settler):
    def begin(
        self, text: bytes, queue: str, admitted: str, start_task: Callable[[Awaitable[Any]], None] | None
    ) -> bool | None: ...
    def end(self, result: object, error: BaseException | None) -> bool: ...
    def forget_run(self) -> None: ...

class Loop(Settler):
    fetch_size: int
    jobs_run: int
    def __init__(self, executor: Executor, driver: Driver, outcomes: Outcomes, prefetch: int) -> None: ...
    def run(self, jobs: list[bytes], queue: str, admitted: str) -> None: ...
