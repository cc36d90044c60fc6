"""A datetime or a time arrives in its zone, or is refused."""

import dataclasses
from collections import OrderedDict, deque
from datetime import datetime, time, timedelta, timezone, tzinfo
from pathlib import Path
from typing import NamedTuple, TypedDict
from zoneinfo import ZoneInfo

import attr
import attrs
import msgspec
import pydantic
import pytest
from msgspec import Raw

from forkfetch import App, Unique
from forkfetch.arguments.conversions import AppCodecs
from forkfetch.testing import capture
from tests.jobs.test_arguments import sent, taking

BERLIN, TOKYO = ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Tokyo")
EVE = datetime(2031, 3, 29, 9, tzinfo=BERLIN)  # Of summer time.
MOMENTS = {
    "named": EVE,
    "UTC by name": datetime(2031, 1, 1, tzinfo=ZoneInfo("UTC")),
    "first of two": datetime(2031, 10, 26, 2, 30, tzinfo=BERLIN),
    "second of two": datetime(2031, 10, 26, 2, 30, tzinfo=BERLIN, fold=1),
    "skipped": datetime(2031, 3, 30, 2, 30, tzinfo=BERLIN),
    "naive fold": datetime(2031, 10, 26, 2, 30, fold=1),
    "named offset": datetime(2031, 1, 1, tzinfo=timezone(timedelta(hours=1), "CET")),
    "time": time(9, tzinfo=BERLIN),
    "time's fold": time(2, 30, fold=1),
    "time's offset": time(9, tzinfo=timezone(timedelta(hours=2))),
}


@dataclasses.dataclass(frozen=True)
class Slot:
    at: datetime | None = None  # With a default for everything, any JSON object would pass for one.


@attrs.frozen
class Visit:
    _at: datetime


@attr.s
class Call:
    at = attr.ib(type=datetime)


class Stamp(msgspec.Struct, frozen=True, rename="camel"):
    made_at: datetime


class Span(NamedTuple):
    start: datetime
    opens: time


class Window(TypedDict):
    until: datetime


class Meeting(pydantic.BaseModel, frozen=True):
    at: pydantic.AwareDatetime = pydantic.Field(serialization_alias="when")
    daily: list[time] = []
    slot: Slot | None = None


def arrivals(annotation, value):
    """As a worker decodes it: by the short cut, unless that declines."""
    arguments = taking(annotation)
    texts = arguments.encode((value,), {})
    try:
        (by_position,) = arguments.decode_positional(texts[0])
    except ValueError:
        (by_position,), _ = arguments.decode(*texts)
    return [by_position, sent(arguments, value=value)[1]["value"]]


@pytest.mark.parametrize("moment", MOMENTS.values(), ids=MOMENTS)
def test_a_moment_keeps_its_zone_and_its_fold(moment):
    assert list(map(repr, arrivals(type(moment), moment))) == [repr(moment)] * 2


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (list[datetime], [EVE, EVE.astimezone(timezone(timedelta(hours=1))), EVE.astimezone(ZoneInfo("Africa/Lagos"))]),
        (tuple[int, datetime], (1, EVE)),
        (deque[datetime], deque([EVE])),
        (frozenset[datetime], frozenset([EVE])),
        (set[Slot], {Slot(EVE)}),
        (dict[datetime, list[time]], {EVE: [time(9, tzinfo=TOKYO)]}),
        (OrderedDict[str, datetime], OrderedDict(b=EVE, a=EVE.astimezone(TOKYO))),
        (int | datetime | None, EVE),
        (Path | datetime, EVE),
        (Slot, Slot(EVE)),
        (Slot | Visit, Visit(EVE)),
        (Call, Call(EVE)),
        (Stamp, Stamp(EVE)),
        (Span, Span(EVE, time(9, tzinfo=TOKYO))),
        (Window, {"until": EVE}),
        (list[Meeting], [Meeting(at=EVE, daily=[time(9, tzinfo=TOKYO)], slot=Slot(EVE))]),
        (pydantic.RootModel[list[datetime]], pydantic.RootModel[list[datetime]]([EVE])),
        (dict[str, datetime | int], {"forkfetch_zones": 1, "value": EVE}),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_zone_arrives_at_any_depth(annotation, value):
    before = repr(value)
    assert list(map(repr, arrivals(annotation, value))) == [before] * 2
    assert repr(value) == before


class Seasonal(tzinfo):
    """As the zones of pytz and dateutil, it has no offset without a date."""

    def utcoffset(self, moment):
        return moment and timedelta(hours=1 + (3 < moment.month < 11))

    def dst(self, moment):
        return None


class Fixed(Seasonal):
    def utcoffset(self, moment):
        return timedelta(hours=2)


@pytest.mark.parametrize(
    ("annotation", "value", "subject"),
    [
        (datetime, EVE.replace(tzinfo=Seasonal()), "it"),
        (time, time(9, tzinfo=Seasonal()), "it"),
        (list[Slot], [Slot(EVE), Slot(EVE.replace(tzinfo=Seasonal()))], r"its \[1\].at"),
        (Meeting, Meeting(at=EVE.replace(tzinfo=Seasonal())), "its at"),
    ],
    ids=["datetime", "time", "dataclass", "model"],
)
def test_a_zone_of_another_library_is_refused(annotation, value, subject):
    with pytest.raises(TypeError, match=f"{subject} would lose its time zone.*ZoneInfo"):
        sent(taking(annotation), value)


def test_a_fixed_offset_of_any_library_travels_as_plain_text():
    for zone, text in ((Fixed(), b"+02:00"), (timezone.utc, b"Z"), (None, b"")):
        args, _ = taking(datetime).encode((EVE.replace(tzinfo=zone),), {})
        assert bytes(args) == b'["2031-03-29T09:00:00%s"]' % text


def decoded(text):
    return taking(datetime).decode(Raw(b"[%s]" % text), None)[0][0]


def test_a_bare_offset_still_decodes_and_other_rules_for_a_zone_keep_the_instant():
    assert repr(decoded(b'"2031-03-29T09:00:00+01:00"')) == repr(EVE.astimezone(timezone(timedelta(hours=1))))
    zoned = b'{"value": "2031-03-29T11:00:00+03:00", "forkfetch_zones": {"": {"key": "%s"}}}'
    assert repr(decoded(zoned % b"Europe/Berlin")) == repr(EVE)
    with pytest.raises(TypeError, match="does not know the time zone 'Europe/Atlantis'"):
        decoded(zoned % b"Europe/Atlantis")


def test_times_of_day_in_two_zones_are_two_keys_and_a_datetimes_key_has_no_zone():
    app = App()

    @app.job(unique=Unique())
    def digest(at: time): ...

    @app.job(unique=Unique())
    def remind(meeting: Meeting): ...

    with capture(app) as jobs:
        for zone in (BERLIN, TOKYO, BERLIN, None):
            digest.enqueue(time(9, tzinfo=zone))
            remind.enqueue(Meeting(at=EVE, daily=[time(9, tzinfo=zone)]))
        assert len(jobs.enqueued) == 6
        assert [job.args[0].tzinfo for job in jobs.enqueued[::2]] == [BERLIN, TOKYO, None]
    assert AppCodecs().key_text(EVE) == b'"2031-03-29T09:00:00+01:00"'


@pytest.mark.parametrize("flags", [(), ("--threads", 2)], ids=["one at a time", "many"])
def test_a_job_adds_a_day_as_a_direct_call_does_and_its_result_keeps_the_zone(project, flags):
    jobs = project.define("""
        import functools
        from datetime import datetime, timedelta

        def reversing(function):
            return functools.wraps(function)(lambda *args: function(*reversed(args)))

        @app.job(result_ttl=60)
        def next_day(when: datetime) -> datetime:
            try:
                current_job().checkpoint(when)
            except TypeError:
                note("no checkpoint")
            return when + timedelta(days=1)

        @app.job(result_ttl=60)
        @reversing
        def later(days: int, when: datetime) -> datetime:
            return when + timedelta(days=days)
    """)
    handles = jobs.next_day.enqueue(EVE), jobs.later.enqueue(EVE, 1)
    project.burst(*flags)
    assert [repr(each.result()) for each in handles] == [repr(datetime(2031, 3, 30, 9, tzinfo=BERLIN))] * 2
    assert len(project.events("no checkpoint")) == 1
