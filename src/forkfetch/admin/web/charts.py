"""The shapes of the charts, which templates/charts.html draws. A bar is one unit wide, and the plot 100 high."""

import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from forkfetch.admin import formatting
from forkfetch.admin.history import StatsPoint, Stretch
from forkfetch.protocol.history import DAY, HOUR, MINUTE

_LINES = 4
_LEAST_HEIGHT = 1.5  # So that one failure among a million runs can be seen.
_TICKS = {"1h": (10 * MINUTE, "%H:%M"), "24h": (4 * HOUR, "%H:%M"), "30d": (6 * DAY, "%b %d")}
_UNITS = {MINUTE: "minute", HOUR: "hour"}
_TIME_STEPS = (10, 15, 30, *(MINUTE * n for n in (1, 2, 5, 10, 15, 30)), *(HOUR * n for n in (1, 2, 3, 6, 12)))


class Series(NamedTuple):
    """A later one is drawn over an earlier."""

    label: str
    tone: str
    value: Callable[[StatsPoint], float | None]


class Chart(NamedTuple):
    """Levels and ticks are placed in percent. Each bar has its start, and what it says when pointed at."""

    title: str
    paths: list[tuple[Series, str]]
    gaps: str
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]
    bars: list[tuple[int, str]]
    peak: str


_FAILURES = Series("failures", "failed", lambda point: point.jobs.failures)
# Each one's title, whether it shows times, and its series.
_KINDS = {
    "runs": ("Runs", False, [Series("runs", "plain", lambda point: point.jobs.runs), _FAILURES]),
    "failures": ("Failures", False, [_FAILURES]),
    "time": (
        "Run time",
        True,
        [Series("p95", "light", lambda point: point.jobs.p95), Series("p50", "plain", lambda point: point.jobs.p50)],
    ),
    "depth": ("Jobs queued", False, [Series("queued", "plain", lambda point: point.queue.depth if point.queue else 0)]),
    "wait": ("Longest wait", True, [Series("wait", "slow", lambda point: point.queue.wait if point.queue else 0)]),
}


def _grid_step(peak: float, is_time: bool) -> float:
    least = max(peak / _LINES, 0.0001 if is_time and peak else 1)
    if is_time and least > 5:
        return next((step for step in _TIME_STEPS if step >= least), DAY * math.ceil(least / DAY))
    power = 10.0 ** math.floor(math.log10(least))
    steps = (power * factor for factor in (1, 1.5, 2, 2.5, 3, 4, 5, 7.5, 10))
    return next(step for step in steps if step >= least and (is_time or step.is_integer()))


def _compact(count: float) -> str:
    size, unit = next((each for each in ((1e9, "B"), (1e6, "M"), (1e3, "K")) if count >= each[0]), (1, ""))
    return f"{count / size:.3g}{unit}"


def _bars(values: Sequence[float | None], top: float, margin: float) -> str:
    heights = ((at, max(100 * value / top, _LEAST_HEIGHT)) for at, value in enumerate(values) if value)
    return "".join(f"M{at + margin:g} 100v-{height:.1f}h{1 - 2 * margin:g}V100z" for at, height in heights)


def _moment(at: float) -> str:
    return time.strftime("%b %d, %H:%M", time.gmtime(at))


def chart(kind: str, stretch: Stretch, points: list[StatsPoint]) -> Chart:
    title, is_time, series = _KINDS[kind]
    in_words: Callable[[float], str] = formatting.duration if is_time else "{:,.0f}".format
    values = [[each.value(point) for point in points] for each in series]
    peak, peak_at = max((value or 0, point.start) for value, point in zip(values[0], points, strict=True))
    step = _grid_step(peak, is_time)
    label = formatting.duration if is_time else _compact
    every, pattern = _TICKS[stretch.period]
    ticks = range(every * math.ceil(stretch.start / every), stretch.end, every)
    unrecorded = [point.queue is None and not point.jobs.runs for point in points[: -1 if stretch.is_current else None]]
    said = (
        ", ".join(f"{each.label} {in_words(value)}" for each, value in zip(series, its, strict=True) if value)
        for its in zip(*values, strict=True)
    )
    if kind in ("runs", "failures"):
        title += f" per {_UNITS.get(stretch.step) or formatting.span(stretch.step)}"
    return Chart(
        title,
        [(each, _bars(its, step * _LINES, 0.1)) for each, its in zip(series, values, strict=True)],
        _bars(unrecorded, 1, 0),
        [(100 - 100 * line / _LINES, label(step * line) if line else "0") for line in range(_LINES + 1)],
        [
            (100 * (at - stretch.start) / (stretch.end - stretch.start), time.strftime(pattern, time.gmtime(at)))
            for at in ticks
        ],
        [
            (point.start, f"{_moment(point.start)} UTC: {text or 'none'}")
            for point, text in zip(points, said, strict=True)
        ],
        f"peak {in_words(peak)} at {_moment(peak_at)} UTC" if peak else "",
    )
