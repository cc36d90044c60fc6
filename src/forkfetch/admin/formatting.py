"""How the terminal and the dashboard put values into words."""

from datetime import datetime, timezone
from itertools import pairwise

import msgspec
from msgspec import Raw

from forkfetch.admin.changes import Changes
from forkfetch.admin.job_info import UNREADABLE, JobInfo
from forkfetch.encoding.payloads import encode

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


def _argument(value: Raw) -> str:
    """Without needless escapes or, if it cannot be decoded, as it is stored."""
    try:
        return encode(msgspec.json.decode(value)).decode()
    except (ValueError, RecursionError):
        return stored(value)


def arguments(job: JobInfo) -> str:
    if job.name == UNREADABLE:
        return stored(job.raw)
    keywords = (f"{name}={_argument(value)}" for name, value in job._keywords(dict[str, Raw]).items())
    return ", ".join([*map(_argument, job._get("args", list[Raw]) or ()), *keywords])


def error(job: JobInfo) -> str:
    return ": ".join(filter(None, (job.error_class, job.error_message)))


def changed(verb: str, changes: Changes, noun: str = "job", plural: str = "") -> str:
    skips = "".join(f" Skipped {count:,}: {reason}." for reason, count in changes.skipped.items())
    return f"{verb} {counted(changes.done, noun, plural)}.{skips}"
