"""A cron expression in a time zone."""

from collections.abc import Iterator
from datetime import datetime, timezone, tzinfo
from itertools import takewhile
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

ON_TIME_SECONDS = 60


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

    def __init__(self, expression: str, tz: str) -> None:
        if not isinstance(expression, str):
            raise TypeError(f"@app.cron takes an expression, as in @app.cron('0 3 * * *'), not {expression!r}.")
        self.expression = " ".join(expression.split())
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

    def after(self, moment: float) -> Iterator[int]:
        minutes = CronSim(self._minutes, datetime.fromtimestamp(moment - 60, self.zone))
        ticks = (int(minute.timestamp()) + second for minute in minutes for second in self._seconds)
        return (tick for tick in ticks if tick > moment)

    def due(self, last: int, now: float) -> list[int]:
        """Every tick since `last` that is under a minute late or, failing that, the latest one missed."""
        span = ON_TIME_SECONDS
        while True:
            ticks = list(takewhile(lambda tick: tick <= now, self.after(max(last, now - span))))
            if ticks or now - span <= last:
                return ticks if span == ON_TIME_SECONDS else ticks[-1:]
            span *= 4
