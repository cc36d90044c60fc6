"""From a cron expression as Celery and the common crons take it to the one spelling that cronsim does."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_NICKNAMES = {
    "@yearly": "0 0 1 1 *", "@annually": "0 0 1 1 *", "@monthly": "0 0 1 * *", "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *", "@midnight": "0 0 * * *", "@hourly": "0 * * * *",
}  # fmt: skip
_ELSEWHERE = {
    "@reboot": "Use @app.on_worker_start to run something at each start",
    "@every": "Use @app.every(SECONDS), or every= in app.schedule",
    "cron_tz=": "Give the zone as tz=",
    "tz=": "Give the zone as tz=",
}
_MONTHS = "january february march april may june july august september october november december"


@dataclass(frozen=True)
class _Field:
    unit: str
    whole: str  # What it starts again in.
    values: range
    names: tuple[str, ...] = ()


_FIELDS = (
    _Field("seconds", "minute", range(60)),
    _Field("minutes", "hour", range(60)),
    _Field("hours", "day", range(24)),
    _Field("days", "month", range(1, 32)),
    _Field("months", "year", range(1, 13), tuple(_MONTHS.split())),
    _Field("days", "week", range(7), ("sunday", "monday", "tuesday", "wednesday", "thursday", "friday", "saturday")),
)
_DAY, _WEEKDAY = _FIELDS[3], _FIELDS[5]


def _number(text: str, field: _Field) -> int | None:
    if text.isascii() and text.isdecimal() and len(text) < 3:
        return int(text)
    found = (value for value, name in zip(field.values, field.names, strict=False) if name[:3] == text.lower())
    return next(found, None)


def _term(term: str, field: _Field) -> str:
    def shortened(word: re.Match[str]) -> str:
        return word[0][:3] if any(name.startswith(word[0].lower()) for name in field.names) else word[0]

    term = re.sub("[A-Za-z]{4,}", shortened, term)
    if ends := re.fullmatch(r"(\w+)-(\w+)(?:/0*([1-9]\d{0,2}))?", term):
        first, last, values = _number(ends[1], field), _number(ends[2], field), list(field.values)
        if field is _WEEKDAY and first == 7 and last in values:  # Sunday is 0 and 7.
            return "0" + term.removeprefix(ends[1])
        if first in values and last in values and last < first:
            round_the_end = values[values.index(first) :] + values[: values.index(last) + 1]
            return ",".join(map(str, round_the_end[:: int(ends[3] or 1)]))
    return term


def _tidied(expression: str) -> str:
    return re.sub(r"\s*,\s*", ",", " ".join(expression.removeprefix("\ufeff").split()))


def check_steps(expression: str) -> None:
    """Raises ValueError for a step that is larger than its field, and so would never be taken."""
    parts = _tidied(expression).split()
    for part, field in zip(parts, _FIELDS[-len(parts) :], strict=True) if len(parts) in (5, 6) else ():
        for step in map(int, re.findall(r"/(\d+)", part)):
            if step > len(field.values):
                raise ValueError(
                    f"The cron {expression!r} cannot fire every {step} {field.unit}, since the count starts again "
                    f"each {field.whole}. Use @app.every(SECONDS), or every= in app.schedule."
                )


def standard(expression: str) -> str:
    """What cronsim takes already is kept as it is, since Redis knows a schedule by it. Raises ValueError."""
    text = _tidied(expression)
    for start, advice in _ELSEWHERE.items():
        if text.lower().startswith(start):
            raise ValueError(f"{expression!r} is not a cron expression here. {advice}.")
    parts = _NICKNAMES.get(text.lower(), text).split()
    if len(parts) not in (5, 6):
        return text
    if len(parts) == 6 and parts[3] == "?" and re.search(r"(?<![#/])\d", parts[5]):
        raise ValueError(
            f"{expression!r} is in Quartz's form, where 1 is Sunday. Here it is Monday, so name the weekdays."
        )
    return " ".join(
        "*" if part == "?" and field in (_DAY, _WEEKDAY) else ",".join(_term(term, field) for term in part.split(","))
        for part, field in zip(parts, _FIELDS[-len(parts) :], strict=True)
    )


def warnings(expression: str) -> Iterator[str]:
    """Where a valid expression, in standard spelling, fires at other times than it seems to say."""
    parts = expression.split()
    for part, field in zip(parts, _FIELDS[-len(parts) :], strict=True):
        whole = f"{field.values[0]}-{field.values[-1]}"
        for step in map(int, re.findall(rf"(?:^|,)(?:\*|\d+|{whole})/(\d+)", part)):
            if step > 1 and (len(field.values) % step or field is _DAY):
                yield (
                    f"the cron {expression!r} does not fire every {step} {field.unit}, since the count starts again "
                    f"each {field.whole}. For an even interval use @app.every, or every= in app.schedule."
                )
    if not (parts[-3].startswith("*") or parts[-1].startswith("*")):
        yield (
            f"the cron {expression!r} fires on those days of the month and also on those weekdays, where Celery "
            "needs both. Write the first Monday as MON#1 with * for the day. For either, use two schedules."
        )
