"""How the terminal and the dashboard put values into words."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime, timezone
from itertools import pairwise

import msgspec
from msgspec import Raw

from forkfetch.admin.changes import Changes
from forkfetch.admin.job_info import UNREADABLE, JobInfo
from forkfetch.admin.schedules import ScheduleInfo
from forkfetch.protocol.payloads import encode

JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')

_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_LAST_DATE = 253402300799


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def span(seconds: float) -> str:
    """In its two largest units."""
    if seconds >= _LAST_DATE:
        return "ages"
    for (large, name), (small, small_name) in pairwise(_UNITS):
        if seconds >= large:
            rest = int(seconds % large // small)
            return f"{int(seconds // large)} {name}" + (f" {rest} {small_name}" if rest else "")
    return f"{int(seconds)} s"


def duration(seconds: float | None) -> str:
    """As `span`, for what may be far shorter than a second."""
    if seconds is None:
        return "-"
    if seconds >= 10 or not seconds:
        return span(seconds)
    return f"{seconds:.1f} s" if seconds >= 1 else f"{round(seconds * 1000, 2 if seconds < 0.01 else 0):g} ms"


def relative(moment: float | None, now: float) -> str:
    if moment is None:
        return ""
    return f"in {span(moment - now)}" if moment >= now + 1 else f"{span(max(now - moment, 0))} ago"


def date(moment: float | None) -> str:
    if moment is None or not 0 <= moment <= _LAST_DATE:
        return ""
    return datetime.fromtimestamp(moment, timezone.utc).strftime("%Y-%m-%d %H:%M:%S UTC")


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def stored(text: bytes | Raw) -> str:
    return bytes(text).decode(errors="backslashreplace")


def _plain_string(literal: re.Match[str]) -> str:
    try:
        return encode(msgspec.json.decode(literal[0])).decode()
    except ValueError:
        return literal[0]


def value(text: bytes | Raw) -> str:
    """JSON without needless spaces and escapes. Numbers stay as they are written."""
    with suppress(ValueError, RecursionError):
        text = msgspec.json.format(text, indent=-1)
    shown = stored(text)
    return JSON_STRING.sub(_plain_string, shown) if "\\" in shown else shown


def listed_arguments(args: Iterable[Raw], kwargs: Mapping[str, Raw]) -> str:
    return ", ".join([*map(value, args), *(f"{name}={value(text)}" for name, text in kwargs.items())])


def arguments(job: JobInfo) -> str:
    if job.name == UNREADABLE:
        return stored(job.raw)
    return listed_arguments(job._get("args", list[Raw]) or (), job._keywords(dict[str, Raw]))


def meta(job: JobInfo) -> str:
    return value(payload.object_text("meta")) if (payload := job._payload) and "meta" in payload.fields else ""


def state(job: JobInfo) -> str:
    return "being cancelled" if job._is_cancelling else "waiting for recovery" if job.awaits_recovery else job.state


def error(job: JobInfo) -> str:
    return ": ".join(filter(None, (job.error_class, job.error_message)))


def timing(schedule: ScheduleInfo) -> str:
    return f"every {schedule.every:,.15g} s" if schedule.every else f"{schedule.cron} ({schedule.tz})"


def changed(verb: str, changes: Changes, noun: str = "job", plural: str = "") -> str:
    skips = "".join(f" Skipped {count:,}: {reason}." for reason, count in changes.skipped.items())
    return f"{verb} {counted(changes.done, noun, plural)}.{skips}"
