"""Making a change once, however often its form is sent, and keeping what came of it for the page that follows."""

import contextlib
import queue
import secrets
import threading
import time
from collections.abc import Callable

from forkfetch.admin import formatting
from forkfetch.admin.queries import change_records
from forkfetch.admin.queries.change_records import ChangeReport, State
from forkfetch.errors import EnqueueError, ForkfetchError
from forkfetch.logs.logger import log
from forkfetch.redis.errors import StoreError
from forkfetch.redis.pool import Pool

_LONGEST_WAIT = 2.0  # After this the next page shows the progress, so no proxy times out.
_REPORT_EVERY = 0.5
_SILENT_AFTER = 60
_TRIES_TO_RECORD = 600
_LONGEST_MESSAGE = 1000
_UNCLAIMED = "Nothing was changed, as Redis did not answer at the time. Ask again."


class Failed(Exception):
    """Its message says what was changed, and why no more was."""


class Change:
    """`chosen` is what its question counted, if that is still known."""

    def __init__(self, pool: Pool, change_id: str) -> None:
        self.chosen: bytes | None = None
        self._pool, self._id, self._owner = pool, change_id, secrets.token_hex(8)
        self._reported_at = time.monotonic()
        self.unrecorded: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def claim(self) -> bool:
        try:
            is_first, self.chosen = self._pool.use(change_records.claim, self._id, self._owner)
        except StoreError:  # The claim may reach Redis yet, and would then look like a change under way.
            threading.Thread(target=self._record, args=["failed", _UNCLAIMED], daemon=True).start()
            raise
        return is_first

    def report(self, progress: str) -> None:
        if time.monotonic() > self._reported_at + _REPORT_EVERY:
            self._reported_at = time.monotonic()
            with contextlib.suppress(StoreError):
                self._pool.use(change_records.note, self._id, self._owner, "working", progress)

    def carry_out(self, work: Callable[["Change"], str]) -> None:
        state: State = "failed"
        try:
            message, state = work(self), "done"
        except (Failed, ValueError, EnqueueError) as error:
            message = str(error)
        except ForkfetchError as error:
            message = f"That may not have been done: {error}"
        except Exception as error:
            log.exception("A change from the dashboard failed.")
            message = f"The dashboard failed part way, with {type(error).__name__}. See its log."
        self._record(state, formatting.clipped(message, _LONGEST_MESSAGE).encode(errors="replace").decode())

    def _record(self, state: State, message: str) -> None:
        for _ in range(_TRIES_TO_RECORD):
            try:
                self._pool.use(change_records.note, self._id, self._owner, state, message)
            except ForkfetchError:
                self.unrecorded.put(message)
                time.sleep(1)
            else:
                return self.unrecorded.put(None)
        return None


def carry_out(pool: Pool, change_id: str, work: Callable[[Change], str]) -> str | None:
    """Waits a moment for its end. Returns the message of `work` only if Redis could not take that."""
    if (change := Change(pool, change_id)).claim():
        threading.Thread(target=change.carry_out, args=[work], daemon=True).start()
        with contextlib.suppress(queue.Empty):
            return change.unrecorded.get(timeout=_LONGEST_WAIT)
        return None
    deadline = time.monotonic() + _LONGEST_WAIT
    while (record := pool.read(change_records.read, change_id)) and record.state == "working":
        if time.monotonic() > deadline:
            break
        time.sleep(0.02)
    return None


def notice(pool: Pool, change_id: str, now: float) -> ChangeReport | None:
    record = pool.read(change_records.read, change_id[:64])
    if record and record.state == "working" and now - record.at > _SILENT_AFTER:
        silence = f"Nothing has been heard of this for {formatting.span(now - record.at)}, so it may have stopped."
        return ChangeReport("failed", f"{record.message} {silence}", record.at)
    return record
