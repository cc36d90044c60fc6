"""A job receives what it was given, or enqueue refuses and names the argument."""

import collections
import dataclasses
import enum
import functools
import math
import re
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import Raw

from forkfetch.arguments.arguments import Arguments


class Colour(enum.Enum):
    RED = "red"


class Size(enum.IntEnum):
    LARGE = 3


class Mood(str, enum.Enum):
    GLAD = "glad"


class Safe(str):
    def __str__(self):
        return "something else"


class Point(NamedTuple):
    x: int
    y: int


class Options(TypedDict):
    since: date


@dataclasses.dataclass
class Line:
    price: Decimal
    colour: Colour | None = None


@dataclasses.dataclass
class GiftLine(Line):
    note: str = ""


def taking(annotation):
    def job(value): ...

    if annotation is not None:
        job.__annotations__["value"] = annotation
    return Arguments("job", job)


def sent(arguments, *args, **kwargs):
    return arguments.decode(*arguments.encode(args, kwargs))


def arrivals(annotation, value):
    """By position, by keyword, and by the compiled loop's short cut."""
    arguments = taking(annotation)
    return [
        sent(arguments, value)[0][0],
        sent(arguments, value=value)[1]["value"],
        arguments.decode_positional(arguments.encode((value,), {})[0])[0],
    ]


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (UUID, UUID(int=7)),
        (datetime, datetime(2026, 3, 1, 12, 30, 0, 123456, timezone.utc)),
        (datetime, datetime(2026, 3, 1)),
        (date, date(2026, 3, 1)),
        (timedelta, timedelta(days=-1, microseconds=5)),
        (Decimal, Decimal("1.10")),
        (bytes, b"\xff\x00"),
        (Colour, Colour.RED),
        (Size, Size.LARGE),
        (Mood, Mood.GLAD),
        (Point, Point(1, 2)),
        (Options, {"since": date(2026, 1, 1)}),
        (list[Line], [Line(Decimal("0.1"), Colour.RED)]),
        (dict[int, UUID], {1: UUID(int=1)}),
        (set[int], {1}),
        (tuple[int, str], (1, "a")),
        (Literal["a", "b"], "a"),
        (UUID | None, None),
        ("list[Line]", [Line(Decimal(2))]),
        (int, 10**30),
        (None, -(10**4298)),
        (None, [-0.0, 1.0, True, 1, "1", None, {}, []]),
    ],
    ids=lambda each: getattr(each, "__name__", type(each).__name__),
)
def test_a_value_comes_back_as_its_annotation_says(annotation, value):
    assert list(map(repr, arrivals(annotation, value))) == [repr(value)] * 3


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (None, Safe("text"), "text"),
        (str, Safe("text"), "text"),
        (None, (1, (2,)), [1, [2]]),
        (float, 3, 3.0),
    ],
)
def test_the_stated_conversions(annotation, value, arrives):
    assert list(map(repr, arrivals(annotation, value))) == [repr(arrives)] * 3


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (None, math.nan),
        (float, math.inf),
        (float | None, math.nan),
        (None, {"deep": [math.nan]}),
        (None, {1: "a"}),
        (None, b"bytes"),
        (None, {1}),
        (None, UUID(int=7)),
        (None, Decimal(1)),
        (None, datetime(2026, 1, 1)),
        (None, Size.LARGE),
        (None, Mood.GLAD),
        (None, Point(1, 2)),
        (None, Line(Decimal(1))),
        (None, collections.defaultdict(int)),
        (None, object()),
        (None, Raw(b"1")),
        (None, "\ud800"),
        (str, "\ud800"),
        (int, "7"),
        (int, True),
        (int, None),
        (int, 1.5),
        (float, 2**53 + 1),
        (UUID, str(UUID(int=7))),
        (date, datetime(2026, 1, 1)),
        (set, {Size.LARGE}),
        (Line, GiftLine(Decimal(1), note="lost")),
        (Options, {"since": date(2026, 1, 1), "extra": "lost"}),
        (Annotated[int, msgspec.Meta(gt=0)], 0),
        pytest.param(int, 10**4300, id="4301 digits"),
        pytest.param(int, -(10**4299), id="4300 digits and a sign"),
        pytest.param(None, nested(5000), id="5000 levels"),
    ],
    ids=lambda each: getattr(each, "__name__", type(each).__name__),
)
def test_what_would_arrive_changed_is_refused_by_name(annotation, value):
    arguments = taking(annotation)
    for call in (((value,), {}), ((), {"value": value})):
        with pytest.raises(TypeError, match="Argument 'value' of job"):
            arguments.encode(*call)


def test_a_type_that_no_annotation_can_restore_gets_other_advice():
    with pytest.raises(TypeError, match=r"Argument 'value'.*Pass its id"):
        sent(taking(None), object())


def test_a_list_that_contains_itself_is_refused():
    loop = []
    loop.append(loop)
    with pytest.raises(TypeError, match="contains itself"):
        sent(taking(None), loop)


def test_an_annotation_that_cannot_be_resolved_is_absent_and_spoils_no_other():
    def job(user: "OnlyForTypeCheckers", key: "UUID", either: Line | GiftLine) -> "Missing": ...  # noqa: F821

    arguments = Arguments("job", job)
    assert sent(arguments, {"id": 1}, UUID(int=1), 2) == (({"id": 1}, UUID(int=1), 2), {})
    assert arguments.result.annotation is Any


def test_each_kind_of_parameter_uses_its_own_annotation():
    def job(a: UUID, /, b: date = None, *rest: Decimal, c: Colour, **more: bytes): ...  # noqa: RUF013

    call = (UUID(int=1), None, Decimal(1), Decimal(2)), {"c": Colour.RED, "a": b"not the first", "rest": b"x"}
    assert repr(sent(Arguments("job", job), *call[0], **call[1])) == repr(call)


@pytest.mark.parametrize(
    ("args", "kwargs", "complaint"),
    [((), {}, "missing"), ((1, 2, 3), {}, "too many"), ((1,), {"c": 1}, "'c'"), ((1,), {"a": 1}, "multiple")],
)
def test_a_call_that_does_not_fit_the_signature_is_refused(args, kwargs, complaint):
    with pytest.raises(TypeError, match=re.escape("do not fit job(a, b=2)") + f".*{complaint}"):
        Arguments("job", lambda a, b=2: None).encode(args, kwargs)


LEAVES = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(st.characters(), max_size=5), st.binary(max_size=3),
    st.uuids(), st.decimals(allow_nan=False), st.dates(), st.sampled_from([Colour.RED, Size.LARGE, Mood.GLAD]),
)  # fmt: skip
ANYTHING = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(LEAVES, inner, max_size=3) | st.frozensets(LEAVES),
    max_leaves=5,
)
ANNOTATIONS = [None, int, str, bool, bytes, UUID, Decimal, date, Size, list[Any], dict[int, Any], int | str | None]


@settings(derandomize=True, database=None, deadline=None, max_examples=150, suppress_health_check=list(HealthCheck))
@given(ANYTHING)
def test_any_value_is_refused_or_arrives_the_same(value):
    for annotation in ANNOTATIONS:
        try:
            arrived = arrivals(annotation, value)
        except TypeError as refusal:
            assert "Argument 'value'" in str(refusal)
            assert type(value) is not annotation
        else:
            expected = value  # But an enum that is also a string or a number arrives as the annotated type.
            if annotation == dict[int, Any]:
                expected = {int(key): part for key, part in value.items()}
            elif isinstance(value, Size | Mood) and annotation is not Size:
                expected = value.value
            assert list(map(repr, arrived)) == [repr(expected)] * 3


@dataclasses.dataclass
class Booking:
    at: datetime

    def __post_init__(self):
        self.guests, self.lock = [], object()

    @functools.cached_property
    def year(self):
        return self.at.year


def test_an_attribute_that_is_no_field_is_refused_if_it_would_change():
    booking = Booking(datetime(2031, 3, 29))
    assert booking.year == 2031
    assert sent(taking(Booking), booking)[0] == (booking,)
    booking.guests.append("Ann")
    with pytest.raises(TypeError, match=r"its guests would arrive as \[\]. Only fields are sent"):
        sent(taking(Booking), booking)
    booking.guests, booking.note = [], "by the window"
    with pytest.raises(TypeError, match=r"its note would arrive as None. Only fields are sent"):
        sent(taking(Booking), booking)


@pytest.mark.parametrize("base", [str, list, dict])
def test_a_subclass_that_would_arrive_without_its_attribute_is_refused(base):
    tagged = type("Tagged", (base,), {})
    value = tagged()
    assert type(sent(taking(tagged), value)[0][0]) is tagged
    value.tag = "urgent"
    with pytest.raises(TypeError, match="its tag would arrive as None"):
        sent(taking(tagged), value)
