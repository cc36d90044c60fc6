"""How a failure is written into a payload, in the fields that Sidekiq's pages read."""

import base64
import re
import time
import traceback
import zlib
from collections.abc import Container
from dataclasses import dataclass, field
from types import CodeType, TracebackType

from forkfetch.errors import Discard, Requeue, Retry
from forkfetch.protocol.payloads import Payload, encode

MAX_MESSAGE = 10_000
MAX_FRAMES = 100
MAX_TRACEBACK = 20_000
_EXECUTOR = ("forkfetch._fast", "forkfetch.worker.", "forkfetch.django.")

# Sidekiq puts backtrace lines and the error's class into its HTML unescaped, and code can be named anything.
_UNSAFE_IN_HTML = re.compile(r"[^\w ./:+@-]")


def _past_the_executor(start: TracebackType | None) -> TracebackType | None:
    """Those frames are the same for every job, and would push the app's own down the page."""
    while start and start.tb_next and str(start.tb_frame.f_globals.get("__name__")).startswith(_EXECUTOR):
        start = start.tb_next
    return start


def start_at_job(error: BaseException, codes: Container[CodeType]) -> None:
    """Drop from its traceback what led to the job's function, such as middleware. `codes` are that function's."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code not in codes:
        entry = entry.tb_next
    BaseException.with_traceback(error, _past_the_executor(entry or error.__traceback__))


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _message(error: BaseException) -> str:
    try:
        return str(error)
    except BaseException:
        return "(its message could not be printed)"


def cause_of(error: BaseException) -> BaseException | None:
    """For a Retry, a Requeue or a Discard: the error that it was raised from, or while handling."""
    cause: BaseException | None = error
    seen = set()
    while isinstance(cause, Retry | Requeue | Discard) and id(cause) not in seen:
        seen.add(id(cause))
        cause = cause.__cause__ if cause.__suppress_context__ else cause.__context__
    return None if cause is error else cause


def because_of(error: BaseException) -> str:
    """To follow what is said of that error."""
    cause = cause_of(error)
    return "" if cause is None else _storable(f" (caused by {type(cause).__name__}: {_message(cause)[:MAX_MESSAGE]})")


def _packed(text: bytes) -> str:
    return base64.b64encode(zlib.compress(text)).decode()


def stored_traceback(job: Payload) -> str | None:
    """It is packed because it quotes the error's message, and Sidekiq shows unknown fields unescaped."""
    try:
        packed = base64.b64decode(job.get("error_traceback", str) or "")
        return zlib.decompressobj().decompress(packed, 4 * MAX_TRACEBACK).decode(errors="replace") or None
    except (ValueError, zlib.error):
        return None


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    frames: tuple[str, ...] = ()
    traceback: str | None = None
    exc_info: tuple[type[BaseException], BaseException, TracebackType | None] | None = field(
        default=None, compare=False
    )

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        cause = cause_of(error)
        named = cause if cause is not None and type(error) is Retry else error  # A plain Retry says nothing itself.
        message = _message(named)
        if cause is not None and named is error:
            message = (message + because_of(error)).lstrip()
        start = _past_the_executor(error.__traceback__)
        places = list(traceback.walk_tb(start))[-MAX_FRAMES:]
        frames = (f"{frame.f_code.co_filename}:{line}:in {frame.f_code.co_name}" for frame, line in places[::-1])
        try:
            parts = traceback.format_exception(type(error), error, start, limit=-MAX_FRAMES)
        except BaseException:
            parts = traceback.format_tb(start, limit=-MAX_FRAMES)
        return cls(
            _UNSAFE_IN_HTML.sub("_", type(named).__name__),
            _storable(message[:MAX_MESSAGE]),
            tuple(_UNSAFE_IN_HTML.sub("_", frame) for frame in frames),
            _storable("".join(part[:MAX_MESSAGE] for part in parts)[-MAX_TRACEBACK:]),
            (type(error), error, start),
        )

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def written_into(self, job: Payload, **changes: object) -> bytes:
        now = time.time()
        return job.edited(
            error_class=self.kind,
            error_message=self.message,
            error_backtrace=_packed(encode(self.frames)) if self.frames else None,
            error_traceback=_packed(self.traceback.encode()) if self.traceback else None,
            retry_count=job.attempt - 1,
            failed_at=job.timestamp("failed_at") or now,
            retried_at=now if job.attempt > 1 else None,
            killed_for_timeout=None,
            waiting_on=None,
            waiting_since=None,
            **changes,
        )
