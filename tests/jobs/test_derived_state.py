"""What a record holds beside its fields arrives as it was, or the record is refused."""

import dataclasses
import functools
import logging
import queue
import re
import threading
from datetime import datetime, timedelta

import attrs
import msgspec
import pydantic
import pytest

from forkfetch import App
from forkfetch.testing import capture
from tests.jobs.test_arguments import sent, taking
from tests.jobs.test_zones import EVE, arrivals

DAY = timedelta(days=1)


@dataclasses.dataclass(unsafe_hash=True)
class Shift:
    start: datetime

    def __post_init__(self):
        self._end = self.start + DAY

    end = property(lambda self: self._end)


@attrs.define
class Watch:
    start: datetime
    end: datetime = attrs.field(init=False)

    def __attrs_post_init__(self):
        self.end = self.start + DAY


@attrs.define
class Checked:
    start: datetime
    end: datetime = attrs.field()

    @end.validator
    def _is_a_day_later(self, _, end):
        assert end - self.start == DAY


class Lap(msgspec.Struct, rename="upper"):
    start: datetime
    end: datetime | None = None

    def __post_init__(self):
        self.end = self.start + DAY


class Cached(pydantic.BaseModel):
    start: datetime

    @functools.cached_property
    def end(self):
        return self.start + DAY

    def model_post_init(self, _):
        assert self.end > self.start


@dataclasses.dataclass
class Rota:
    shifts: dict[str, set[Shift]]
    model: Cached | int

    def __post_init__(self):
        self.end = min(self.model.end, *(shift.end for shift in self.shifts["ann"]))


@pytest.mark.parametrize(
    "value",
    [
        Shift(EVE),
        Watch(EVE),
        Checked(EVE, EVE + DAY),
        Lap(EVE),
        Cached(start=EVE),
        Rota({"ann": {Shift(EVE), Shift(EVE + DAY)}}, Cached(start=EVE)),
    ],
    ids=lambda each: type(each).__name__,
)
def test_what_is_derived_from_a_datetime_is_derived_in_its_zone(value):
    for annotation in (type(value), type(value) | int):
        assert [repr(each.end) for each in arrivals(annotation, value)] == [repr(EVE + DAY)] * 2


class Box:
    def __init__(self, content):
        self.content = content


class Deriving(pydantic.BaseModel):
    start: datetime

    def model_post_init(self, _):
        self._end = self.start + DAY


class Boxing(pydantic.BaseModel):
    start: datetime
    _end: Box

    def model_post_init(self, _):
        self._end = Box(self.start + DAY)


class Demanding(pydantic.BaseModel):
    start: datetime

    def model_post_init(self, _):
        assert self.start.tzinfo is EVE.tzinfo


@pytest.mark.parametrize("model", [Deriving, Boxing, Demanding])
def test_a_model_whose_validator_needs_the_zone_is_refused(model):
    with pytest.raises(TypeError, match="validators see a fixed offset"):
        sent(taking(model), model(start=EVE))


def test_a_codec_that_builds_a_record_without_its_zone_is_refused():
    app = App()
    app.codec(Shift, encode=lambda shift: str(shift.start), decode=lambda text: Shift(datetime.fromisoformat(text)))

    @app.job
    def work(shift: Shift): ...

    with capture(app), pytest.raises(TypeError, match="send the name of each time zone"):
        work.enqueue(Shift(EVE))


class Stocked:
    def __post_init__(self):
        self._items, self._box, self._wait = [], Box(1), DAY
        self._lock, self._ready, self._queue = threading.RLock(), threading.Event(), queue.Queue()
        self._log, self._pattern, self._callback = logging.getLogger("shop"), re.compile("a"), self.__post_init__

    __attrs_post_init__ = __post_init__

    @functools.cached_property
    def _token(self):
        return Box(id(self))


@dataclasses.dataclass
class Cart(Stocked):
    id: int


@attrs.define
class Basket(Stocked):
    id: int


@dataclasses.dataclass
class Slotted(Stocked):
    __slots__ = ("_items", "id")
    id: int


CHANGES = {
    "_items": lambda record: record._items.append("tea"),
    "_box": lambda record: setattr(record._box, "content", 2),
    "_wait": lambda record: setattr(record, "_wait", 2 * DAY),
    "_added": lambda record: setattr(record, "_added", Cart(2)),
}


@pytest.mark.parametrize("cls", [Cart, Basket, Slotted])
@pytest.mark.parametrize("name", CHANGES)
def test_private_state_is_refused_but_not_a_cache_a_lock_or_a_logger(cls, name):
    record = cls(1)
    assert record._token
    assert arrivals(list[cls], [record]) == [[record]] * 2
    CHANGES[name](record)
    with pytest.raises(TypeError, match=rf"(?s)its \[0\]\.{name} would arrive as.*Only fields are sent"):
        sent(taking(list[cls]), [record])
