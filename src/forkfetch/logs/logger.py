"""Log output. It goes through `logging`, and an app's own handlers are left in charge."""

import contextlib
import logging
import re
import sys
from collections.abc import Iterator
from datetime import datetime, timezone

from forkfetch.api import running
from forkfetch.protocol.failures import Failure
from forkfetch.protocol.payloads import Payload, encode

log = logging.getLogger("forkfetch")

role = "master"  # Each child sets its own.

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_JSON_SCALARS = (bool, int, float, type(None))


def printable(text: str) -> str:
    """Text that can neither forge a log line nor steer a terminal."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def log_job(level: int, job: Payload, message: str, *args: object, failure: Failure | None = None) -> None:
    """The job is named in the message, for any handler, and in the record's `job` and `jid`."""
    extra = {"job": job.name, "jid": job.jid, "job_traceback": failure and (failure.traceback or "").rstrip()}
    with contextlib.suppress(Exception):  # From a broken handler, or a closed stderr. The job's hooks are still to run.
        log.log(level, "%s: " + message, job, *args, extra=extra, exc_info=failure.exc_info if failure else None)


def _attach_traceback(record: logging.LogRecord) -> bool:
    """Most formatters take this text, which has a limit on its size, and do not render `exc_info` themselves."""
    record.exc_text = vars(record).pop("job_traceback", None)
    return True


log.addFilter(_attach_traceback)


class _Formatter(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, object]:
        moment = datetime.fromtimestamp(record.created, timezone.utc).isoformat(timespec="milliseconds")
        fields: dict[str, object] = {
            "time": moment.replace("+00:00", "Z"),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "role": role,
            "message": record.getMessage(),
        }
        if hasattr(record, "job") and hasattr(record, "jid"):
            fields.update(job=record.job, jid=record.jid)
        elif run := running.find_run():
            fields.update(job=run.job.name, jid=run.job.jid)
        if details := record.exc_text or (record.exc_info and self.formatException(record.exc_info)):
            fields["traceback"] = details
        return fields


class TextFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = self.fields(record)
        job = (
            f"{fields['job']!s:.200} jid={fields['jid']!s:.64}: "
            if "jid" in fields and not hasattr(record, "jid")
            else ""
        )
        head = f"{fields['time']} {record.levelname:<7} {role}[{record.process}] {job}{fields['message']}"
        details = [f"    {line}" for line in str(fields.get("traceback", "")).splitlines()]
        return "\n".join(map(printable, [head, *details]))


class JsonFormatter(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        extra = {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        own = self.fields(record)
        storable = {
            name: value if type(value) in _JSON_SCALARS else str(value).encode(errors="replace").decode()
            for name, value in (own | extra | own).items()  # Ours come first, and win.
        }
        return printable_json(encode(storable).decode())


def printable_json(text: str) -> str:
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


class _AlwaysEnabled:
    """dictConfig and fileConfig disable the loggers that exist when they are called, which may be in any job."""

    disabled = property(lambda _: False, lambda _, value: None)


def handlers() -> Iterator[logging.Handler]:
    for logger in (logging.root, *logging.root.manager.loggerDict.values()):
        yield from getattr(logger, "handlers", ())


def _has_no_other_handler(record: logging.LogRecord) -> bool:
    """For our handler on the root logger. A library's NullHandler does not count."""
    logger = logging.root.manager.loggerDict.get(record.name, logging.root)
    while isinstance(logger, logging.Logger):
        for handler in logger.handlers:
            is_apps = not isinstance(handler, logging.NullHandler) and _has_no_other_handler not in handler.filters
            if is_apps and record.levelno >= handler.level:
                return False
        if logger.parent is None:
            break
        logger = logger.parent
    return True


def configure(level: str | None, log_format: str) -> None:
    """Call after importing the app. Its levels stay unless one is given, and its root handlers unless JSON is."""
    root = logging.root
    root_level = root.level if root.handlers or root.level != logging.WARNING else logging.INFO
    log.setLevel(level.upper() if level else log.level or logging.INFO)
    if not isinstance(log, _AlwaysEnabled):
        log.__class__ = type("Logger", (_AlwaysEnabled, type(log)), {})
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    if log_format != "json":
        handler.addFilter(_has_no_other_handler)
    if log_format == "json" or not log.hasHandlers():
        logging.basicConfig(level=level.upper() if level else root_level, handlers=[handler], force=True)
    if log_format == "json":
        logging.captureWarnings(True)


def _writes_to_console(handler: logging.Handler) -> bool:
    return getattr(handler, "stream", None) in (sys.stdout, sys.stderr)


@contextlib.contextmanager
def leaving_root_to_app() -> Iterator[None]:
    """Round hooks that may set up logging. basicConfig does nothing while the root logger has a handler."""
    root = logging.root
    ours = next((each for each in root.handlers if isinstance(each.formatter, TextFormatter)), None)
    if ours is None:
        yield
        return
    root.removeHandler(ours)
    last_resort, logging.lastResort = logging.lastResort, ours
    try:
        yield
    finally:
        logging.lastResort = last_resort
        for handler in filter(_writes_to_console, list(root.handlers)):
            if getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT:  # As a bare logging.info() adds.
                root.removeHandler(handler)
        if not any(map(_writes_to_console, (*root.handlers, *log.handlers))):
            root.addHandler(ours)
