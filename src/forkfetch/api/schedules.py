"""When a schedule ticks: by a cron expression in a time zone, or at an interval."""

import functools
import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone, tzinfo
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from forkfetch.api import cron_spelling
from forkfetch.api.values import Duration, seconds

OVERDUE_SECONDS = 60
SHORTEST_INTERVAL = 0.01

_EVERY = "every "
_ON_TIME_SECONDS = 2  # A housekeeper that is running comes for a tick within this.


class _Unstated(str):
    __slots__ = ()


DEFAULT_ZONE: str = _Unstated("UTC")  # Told by its identity from a "UTC" that the author wrote.


def _zone(name: str) -> tzinfo:
    if name.upper() == "UTC":
        return timezone.utc
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.lower():
                return ZoneInfo(known)
    raise ValueError(f"{name!r} is not a time zone here. Use an IANA name, such as 'Europe/Paris'.")


class Crontab:
    """Ticks are whole epoch seconds."""

    def __init__(self, expression: str, tz: str, *, is_stored: bool = False) -> None:
        """One that `is_stored` may come from an earlier release, which took a step of any size."""
        if not isinstance(expression, str):
            raise TypeError(f"A cron takes an expression, as in @app.cron('0 3 * * *'), not {expression!r}.")
        self.expression = cron_spelling.standard(expression)
        if not is_stored:
            cron_spelling.check_steps(expression)
        self.has_stated_zone = tz is not DEFAULT_ZONE
        self.zone = _zone(str(tz).strip())
        self.tz = str(self.zone)
        try:
            parsed = CronSim(self.expression, datetime.now(self.zone))
            next(parsed)
        except (CronSimError, StopIteration) as error:
            raise ValueError(
                f"{expression!r} is not a cron expression ({str(error) or 'it never fires'}). "
                "Write 'minute hour day month weekday', such as '0 3 * * *'."
            ) from None
        # cronsim minds clock changes only for five fields, so the seconds are added here.
        self._minutes = " ".join(self.expression.split()[-5:])
        self._seconds = sorted(parsed.seconds)

    @property
    def warnings(self) -> list[str]:
        return list(cron_spelling.warnings(self.expression))

    def after(self, moment: float) -> Iterator[int]:
        minutes = CronSim(self._minutes, datetime.fromtimestamp(moment - 60, self.zone))
        ticks = (int(minute.timestamp()) + second for minute in minutes for second in self._seconds)
        return (tick for tick in ticks if tick > moment)

    def next_after(self, last: float) -> float:
        return next(self.after(last), math.inf)

    def due(self, last: float, now: float) -> Sequence[float]:
        """Every tick since `last` if none was missed, and otherwise only the latest."""
        span = 60
        while True:
            ticks = list(takewhile(lambda tick: tick <= now, self.after(max(last, now - span))))
            if ticks or now - span <= last:
                return ticks if ticks and self.next_after(last) >= now - _ON_TIME_SECONDS else ticks[-1:]
            span *= 4


class Interval:
    """Ticks follow on from when the schedule began. They are whole milliseconds, so that every host gets the same."""

    tz = "UTC"
    warnings: Sequence[str] = ()

    def __init__(self, every: Duration) -> None:
        if seconds(every, "The interval", positive=True) < SHORTEST_INTERVAL:
            raise ValueError(f"The interval must be {SHORTEST_INTERVAL} seconds or more, not {every!r}.")
        self._step = round(1000 * seconds(every, "The interval"))
        self.seconds = self._step / 1000
        self.expression = f"{_EVERY}{self.seconds:.15g} s"

    def next_after(self, last: float) -> float:
        return (round(1000 * last) + self._step) / 1000

    def due(self, last: float, now: float) -> Sequence[float]:
        """As a Crontab's."""
        ticks = range(round(1000 * last) + self._step, math.floor(1000 * now) + 1, self._step)
        is_on_time = self.next_after(last) >= now - _ON_TIME_SECONDS
        return [tick / 1000 for tick in (ticks if is_on_time else ticks[-1:])]


Timing = Crontab | Interval


@functools.lru_cache(maxsize=1024)
def read_timing(expression: str, tz: str) -> Timing:
    """From the two as they are stored."""
    if expression.startswith(_EVERY):
        return Interval(float(expression.split()[1]))
    return Crontab(expression, tz, is_stored=True)
