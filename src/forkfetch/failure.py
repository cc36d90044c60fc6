"""How a failure is written into a payload, in the fields that Sidekiq's pages read."""

import base64
import re
import time
import traceback
import zlib
from dataclasses import dataclass

from forkfetch.payload import Payload, encode

MAX_MESSAGE = 10_000
MAX_FRAMES = 100
MAX_TRACEBACK = 20_000

# Sidekiq puts backtrace lines into its HTML unescaped, and a file or function can be named anything.
_UNSAFE_IN_HTML = re.compile(r"[^A-Za-z0-9_ ./:+@-]")


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()


@dataclass(frozen=True)
class Failure:
    kind: str
    message: str
    frames: tuple[str, ...] = ()
    traceback: str | None = None

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        try:
            message = str(error)
        except BaseException:
            message = "(its message could not be printed)"
        places = list(traceback.walk_tb(error.__traceback__))[-MAX_FRAMES:]
        frames = (f"{frame.f_code.co_filename}:{line}:in {frame.f_code.co_name}" for frame, line in places[::-1])
        try:
            parts = traceback.format_exception(error, limit=-MAX_FRAMES)
        except BaseException:
            parts = traceback.format_tb(error.__traceback__, limit=-MAX_FRAMES)
        return cls(
            _storable(type(error).__name__),
            _storable(message[:MAX_MESSAGE]),
            tuple(_UNSAFE_IN_HTML.sub("_", frame) for frame in frames),
            _storable("".join(part[:MAX_MESSAGE] for part in parts)[-MAX_TRACEBACK:]),
        )

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"

    def written_into(self, job: Payload, **changes: object) -> bytes:
        now = time.time()
        return job.edited(
            error_class=self.kind,
            error_message=self.message,
            error_backtrace=base64.b64encode(zlib.compress(encode(self.frames))).decode() if self.frames else None,
            error_traceback=self.traceback,
            retry_count=job.attempt - 1,
            failed_at=job.timestamp("failed_at") or now,
            retried_at=now if job.attempt > 1 else None,
            killed_for_timeout=None,
            waiting_on=None,
            waiting_since=None,
            **changes,
        )
