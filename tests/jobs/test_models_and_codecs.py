"""Pydantic's models, attrs classes, paths, subclasses of JSON's types, and the app's own codecs."""

import collections
import dataclasses
import enum
import json
import os
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import numpy as np
import pydantic
import pytest
from django.db.models import IntegerChoices, TextChoices
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, PrivateAttr, RootModel, SecretStr
from pydantic.alias_generators import to_camel

from forkfetch import App, Unique
from forkfetch.testing import capture

T = TypeVar("T")
ID = UUID(int=7)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str
    born: date | None = None


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    name: str


class Kitten(Cat):
    toy: str = "ball"


class Owner(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", strict=True)
    full_name: str
    pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]] = []
    token: UUID = Field(default_factory=uuid4, serialization_alias="out", validation_alias="in")
    home: HttpUrl | None = None
    tags: set[str] = set()
    _lock: Any = PrivateAttr(default_factory=threading.Lock)

    @pydantic.computed_field
    @property
    def initial(self) -> str:
        return self.full_name[0]


class Shouted(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="allow")
    share: Annotated[Fraction, pydantic.PlainSerializer(str), pydantic.PlainValidator(Fraction)]


class Page(BaseModel, Generic[T]):
    items: list[T]


class Login(BaseModel):
    password: SecretStr


class Excluding(BaseModel):
    kept_out: int = Field(0, exclude=True)


class Lax(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    price: Decimal = 0
    name: str = None
    count: int = 1


class Aliased(BaseModel):
    full_name: str = Field(alias="fullName")

    @pydantic.model_validator(mode="before")
    @classmethod
    def strip(cls, data):
        return {"fullName": data["fullName"].strip()}


class Holder(BaseModel):
    anything: Any = None
    data: bytes = b""


@dataclasses.dataclass
class Doubled:
    number: int

    def __post_init__(self):
        self.number *= 2


class Household(BaseModel):
    cat: Cat


@pydantic.dataclasses.dataclass
class Link:
    url: HttpUrl


@dataclasses.dataclass(frozen=True)
class Money:
    amount: Fraction
    currency: str = "EUR"

    def __str__(self):
        return f"{self.amount} {self.currency}"

    @classmethod
    def parse(cls, text):
        amount, currency = text.split()
        return cls(Fraction(amount), currency)


class Opaque:
    def __init__(self, number):
        self.number = number

    def __repr__(self):
        return f"Opaque({self.number})"


class Lossy(Opaque):
    def __eq__(self, other):
        return self.number == other.number


@dataclasses.dataclass
class Visit:
    cat: Cat
    notes: Path


@dataclasses.dataclass
class Bill:
    total: Money
    parts: list["Bill"]
    due: date = dataclasses.field(init=False, default=date(2030, 1, 1))


@dataclasses.dataclass
class Box(Generic[T]):
    content: T


@dataclasses.dataclass
class Adoption:
    pet: Cat | Dog
    id: UUID


@dataclasses.dataclass
class Event:
    status: str
    details: dict


@attrs.define(eq=False)
class Parcel:
    weight: Decimal
    cat: Cat | None = None


@attrs.frozen
class Sealed:
    _content: UUID


class Pair(NamedTuple):
    price: Money
    cat: Cat


class Quote(TypedDict):
    price: Money


class Crate(msgspec.Struct):
    cat: Cat


class Status(TextChoices):
    PAID = "paid"


class Level(IntegerChoices):
    HIGH = 3


class Colour(enum.Enum):
    RED = "red"


class Slug(str):
    pass


TOM, REX, EURO = Cat(name="Tom", born=date(2020, 1, 1)), Dog(name="Rex"), Money(Fraction(1, 3))
OWNER = Owner(fullName="Ann", pets=[TOM, REX], home="https://example.com/", tags={"a"})


def make_app():
    app = App()
    app.codec(Money, encode=str, decode=Money.parse)
    app.codec(Opaque, encode=lambda value: {"n": value.number}, decode=lambda data: Opaque(data["n"]))
    app.codec(Lossy, encode=lambda value: round(value.number), decode=Lossy)
    app.codec(np.ndarray, encode=np.ndarray.tolist, decode=np.array)
    return app


def trip(annotation, value, app=None):
    """What a job receives by position and by keyword, and what comes back as its result."""
    app, received = app or make_app(), []

    def echo(value):
        received.append(value)
        return value

    if annotation is not None:
        echo.__annotations__ = {"value": annotation, "return": annotation}
    job = app.job(echo, result_ttl=60)
    with capture(app) as jobs:
        handles = job.enqueue(value), job.enqueue(value=value)
        jobs.drain()
        return [*received, handles[0].result(0)]


def wire(annotation, value):
    def job(value): ...

    job.__annotations__["value"] = annotation
    return json.loads(bytes(make_app().job(job).bind(value)._texts[0]))[0]


def label(each):
    return getattr(each, "__name__", type(each).__name__)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Cat, TOM),
        (Owner, OWNER),
        (Lax, Lax()),
        (Aliased, Aliased(fullName="Ann")),
        (Shouted, Shouted(share="1/3", more=[1])),
        (RootModel[list[Cat]], RootModel[list[Cat]]([TOM])),
        (Page[Cat], Page[Cat](items=[TOM])),
        (HttpUrl, HttpUrl("https://example.com/a")),
        (Link, Link("https://example.com/a")),
        (Cat | None, TOM),
        (Cat | None, None),
        (Annotated[Cat, "a note"], TOM),
        (NewType("Pet", Cat), TOM),
        (TypeVar("Pet", bound=Cat), TOM),
        (Sequence[Cat], [TOM]),
        (Iterable[Cat], [TOM]),
        (Mapping[UUID, list[Cat]], {ID: [TOM]}),
        (tuple[Cat, int], (TOM, 1)),
        (Visit, Visit(TOM, Path("a/b"))),
        (Crate, Crate(TOM)),
        (Box[Cat], Box(TOM)),
        (Cat | Dog, REX),
        (Cat | Kitten, Kitten(name="Tim")),
        (Annotated[Cat | Dog, Field(discriminator="kind")], TOM),
        (Cat | UUID, ID),
        (Cat | list[Cat], [TOM]),
        (Cat | str, "Tom"),
        (Cat | dict, {"name": "Tom"}),
        (dict[int, Cat | Dog], {1: TOM, 2: REX}),
        (tuple[date, Cat | Dog], (date(2026, 1, 1), REX)),
        (Adoption, Adoption(REX, ID)),
        (Visit | Event, Event("new", {})),
        (Parcel, Parcel(Decimal("1.10"), TOM)),
        (list[Sealed], [Sealed(ID)]),
        (Box[Sealed], Box(Sealed(ID))),
        (Path, Path("/a/b c")),
        (os.PathLike[str], Path("a")),
        (str | Path, Path("a")),
        (str | Path, "a"),
        (dict[Path, set[Path]], {Path("a"): {Path("b")}}),
        (Slug, Slug("a")),
        (np.float64, np.float64(1.5)),
        (np.int32, np.int32(2)),
        (Status, Status.PAID),
        (collections.Counter[str], collections.Counter("aab")),
        (collections.OrderedDict[str, UUID], collections.OrderedDict(b=ID, a=ID)),
        (collections.deque[Cat], collections.deque([TOM])),
        (Money, EURO),
        (Money | None, EURO),
        (Money | int, EURO),
        (Money | str, "1/3 EUR"),
        (dict[Money, frozenset[Money]], {EURO: frozenset([EURO])}),
        (Bill, Bill(EURO, [Bill(EURO, [])])),
        (Box[Money], Box(EURO)),
        (Box[Cat | Dog], Box(REX)),
        (Pair, Pair(EURO, TOM)),
        (list[Quote], [{"price": EURO}]),
        (list[Opaque], [Opaque(1)]),
        (np.ndarray, np.array([1.5, 2])),
        (object, {"a": [1]}),
        (Iterable[int], [1]),
    ],
    ids=label,
)
def test_a_value_comes_back_as_its_annotation_says(annotation, value):
    assert [(type(each), repr(each)) for each in trip(annotation, value)] == [(type(value), repr(value))] * 3


@pytest.mark.parametrize(
    ("annotation", "value", "arrives"),
    [
        (float, np.float64(1.5), 1.5),
        (None, np.float64(1.5), 1.5),
        (int, np.int64(2), 2),
        (bool, np.True_, True),
        (dict, {"mean": np.float32(0.5)}, {"mean": 0.5}),
        (str, Status.PAID, "paid"),
        (str | None, Status.PAID, "paid"),
        (int, Level.HIGH, 3),
        (set[str], {Status.PAID}, {"paid"}),
        (dict[str, int], collections.Counter([Status.PAID]), {"paid": 1}),
        (Event, Event(Status.PAID, {}), Event("paid", {})),
        (dict, collections.defaultdict(list, a=collections.defaultdict(int, b=1)), {"a": {"b": 1}}),
        (dict[str, UUID], collections.OrderedDict(a=ID), {"a": ID}),
        (tuple[int, int], collections.namedtuple("Spot", "x y")(1, 2), (1, 2)),
        (PurePath, Path("a"), PurePath("a")),
        (Page[Cat], Page(items=[TOM]), Page[Cat](items=[TOM])),
    ],
    ids=label,
)
def test_a_subclass_arrives_as_the_annotated_type(annotation, value, arrives):
    assert list(map(repr, trip(annotation, value))) == [repr(arrives)] * 3


def test_a_model_still_knows_which_of_its_fields_were_set():
    arrived = trip(Owner, OWNER)[0]
    assert arrived.model_dump(exclude_unset=True) == OWNER.model_dump(exclude_unset=True)
    assert trip(Lax, Lax(count=1))[0].model_fields_set == {"count"}
    assert (arrived.token, arrived.pets[1].model_fields_set) == (OWNER.token, {"name"})


def test_a_payload_is_what_pydantic_or_the_codec_writes():
    assert wire(list[Dog], [Dog(kind="dog", name="Rex")]) == [{"kind": "dog", "name": "Rex"}]
    assert wire(Dog, REX) == {"kind": "dog", "name": "Rex", "forkfetch_unset": [["kind"]]}
    assert wire(Money, EURO) == "1/3 EUR"
    assert wire(str | Path, Path("a")) == {"forkfetch_type": "Path", "value": "a"}


@pytest.mark.parametrize("annotation", [Cat | Dog, Adoption, list[Cat | Dog], Visit | Event])
@pytest.mark.parametrize("value", [{"name": "Tom"}, "text", [{"kind": "dog", "name": "Rex"}]])
def test_json_for_a_union_that_it_cannot_tell_apart_still_arrives_as_it_is(annotation, value):
    assert trip(annotation, value) == [value] * 3


def test_a_record_that_was_stored_without_a_label_is_still_restored():
    @dataclasses.dataclass
    class Order:
        id: UUID
        link: HttpUrl | None = None

    def job(order: Order | int): ...

    stored = msgspec.Raw(json.dumps([{"id": str(ID), "link": None}]).encode())
    assert App().job(job)._definition.arguments.decode(stored, None) == ((Order(ID),), {})


def moved_to_the_end():
    moved = collections.OrderedDict(a=1, b=2)
    moved.move_to_end("a")
    return moved


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (None, TOM, "Annotate it as Cat"),
        (None, Path("a"), "Annotate it as Path"),
        (None, EURO, "Annotate it as Money|codec"),
        (None, Status.PAID, r"Annotate it as Status, or pass its \.value"),
        (dict[str, Any], {"a": Status.PAID}, r"its \['a'\] would arrive as 'paid'.*\.value"),
        (None, {1: "a"}, "strings as its keys"),
        (None, collections.defaultdict(int), "annotate it as dict"),
        (collections.defaultdict[str, int], collections.defaultdict(int), "Annotate it as dict"),
        (dict, moved_to_the_end(), "plain dict"),
        (str, Colour.RED, "or say Colour there"),
        (Path, "a", "match its annotation, Path"),
        (Cat, {"name": "Tom"}, "match its annotation, Cat"),
        (Cat | None, {"name": "Tom"}, "match its annotation"),
        (Holder, Holder(anything=Status.PAID), "its anything would arrive as 'paid'.*untyped"),
        (Holder, Holder(data=b"\xff"), "pydantic cannot write a Holder.*serializer"),
        (Doubled, Doubled(1), "its number would arrive as 4. A __post_init__"),
        (collections.deque[int], collections.deque([1], maxlen=3), "maxlen"),
        (np.timedelta64, np.timedelta64(1, "s"), r"app\.codec\(timedelta64"),
        (Cat, REX, "does not name Dog. Make it match its annotation, Cat"),
        (Cat, Kitten(name="Tim"), r"Cat \| Kitten"),
        (Household, Household(cat=Kitten(name="Tim")), "its cat would .* union that has Kitten, with a discriminator"),
        (Login, Login(password="hunter2"), "its password is a secret"),
        (Excluding, Excluding(kept_out=1), "its kept_out would arrive as 0.*excluded"),
        (None, Fraction(1, 3), r"app\.codec\(Fraction"),
        (Fraction, Fraction(1, 3), r"app\.codec\(Fraction"),
        (Box[Fraction], Box(Fraction(1, 3)), r"app\.codec\(Fraction"),
        (Lossy, Lossy(1.5), "codec of Lossy"),
        (Money, 3, "AttributeError.*codec of Money"),
        (list[float], [np.nan], "NaN"),
        (str | UUID, ID, "union whose members JSON cannot tell apart"),
        (list[UUID | date], [ID], "union whose members JSON cannot tell apart"),
        ("OnlyForTypeCheckers", ID, "'OnlyForTypeCheckers' is not defined.*TYPE_CHECKING"),
        ("list[OnlyForTypeCheckers] | None", [TOM], "TYPE_CHECKING"),
    ],
    ids=label,
)
def test_a_refusal_names_the_real_cause(annotation, value, cause):
    with pytest.raises(TypeError, match=f"Argument 'value'.*(?:{cause})") as refusal:
        trip(annotation, value)
    assert "hunter2" not in str(refusal.value)


def test_a_codec_replaces_the_usual_way_and_counts_however_late_it_is_declared():
    app, noon = App(), datetime(2026, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))
    decoded = []

    @app.job
    def remind(at: datetime): ...

    with capture(app) as jobs:
        remind.enqueue(noon)
        assert jobs.enqueued[0].args[0] == noon and not decoded
    app.codec(
        datetime,
        encode=lambda at: [at.timestamp(), str(at.tzinfo)],
        decode=lambda data: decoded.append(data) or datetime.fromtimestamp(data[0], ZoneInfo(data[1])),
    )
    with capture(app) as jobs:
        remind.enqueue(noon)
        assert jobs.enqueued[0].args[0].tzinfo is noon.tzinfo
    assert decoded[-1] == [noon.timestamp(), "Europe/Paris"]


@pytest.mark.parametrize(
    ("cls", "encode", "complaint"),
    [(EURO, str, "for a class"), (list[int], str, "for a class"), (dict, str, "every dict"), (Slug, "str", "functions"),
     (Money, repr, "already")],
)  # fmt: skip
def test_a_bad_codec_is_refused(cls, encode, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        make_app().codec(cls, encode=encode, decode=Money.parse)


def test_equal_values_are_one_key_however_they_were_made():
    app = make_app()

    @app.job(unique=Unique(), fair_by="price")
    def feed(pet: Cat | Dog, price: Money, bowl: Path = Path("a")): ...

    with capture(app) as jobs:
        calls = [(REX, EURO), (Dog(kind="dog", name="Rex"), EURO, Path("a")), (TOM, EURO), (REX, EURO, Path("b"))]
        assert [feed.enqueue(*call).duplicate for call in calls] == [False, True, False, False]
        assert {job.fair_key for job in jobs.enqueued} == {"1/3 EUR"}


@pytest.mark.parametrize("flags", [(), ("--threads", 2, "--coroutines", 2)], ids=["one at a time", "many"])
def test_they_reach_a_worker_and_come_back_from_it(project, flags):
    jobs = project.define("""
        import dataclasses
        from pydantic import BaseModel

        class Item(BaseModel):
            name: str
            tags: set[str] = set()

        @dataclasses.dataclass
        class Money:
            cents: int

        app.codec(Money, encode=lambda money: f"{money.cents}c", decode=lambda text: Money(int(text[:-1])))

        @app.job(result_ttl=60, retries=0, unique=Unique("while_executing"), limits=[Concurrency(1, key="price")])
        async def stock(item: Item, price: Money, folder: Path) -> dict[Path, list[Item]]:
            return {folder / str(price.cents): [item]}
    """)
    item = jobs.Item(name="tea", tags=set("abcdefgh"))
    batch = jobs.app.batch([jobs.stock.bind(item, jobs.Money(5), Path("a"))])
    foreign = project.push("jobs.stock", {"name": "jam"}, "7c", "b")
    project.push("jobs.stock", {"name": 1}, "7c", "b")
    project.burst(*flags)
    assert list(batch.results()) == [{Path("a/5"): [item]}]
    assert jobs.app.handle(foreign).result(0) == {Path("b/7"): [jobs.Item(name="jam")]}
    (dead,) = project.stored("dead")
    assert "Argument 'item' of jobs.stock does not match its annotation: name: Input" in dead["error_message"]


def test_forkfetch_imports_none_of_the_libraries_that_it_knows(project):
    project.define("@app.job\ndef store(path: Path): ...")
    code = "import sys, jobs; jobs.store.enqueue(jobs.HERE); print(*sys.modules)"
    imported = project.run(sys.executable, "-c", code, check=True).stdout.split()
    assert {"pydantic", "attrs", "attr", "numpy", "watchfiles"}.isdisjoint(imported)


def test_a_codec_for_a_class_leaves_alone_a_subclass_that_travels_by_itself():
    app, noon = App(), datetime(2026, 7, 1, 12)
    app.codec(date, encode=date.toordinal, decode=date.fromordinal)
    assert trip(tuple[date, datetime], (noon.date(), noon), app) == [(noon.date(), noon)] * 3

    @app.job(unique=Unique())
    def remind(at: datetime): ...

    with capture(app):
        assert [remind.enqueue(noon.replace(hour=hour)).duplicate for hour in (1, 2, 1)] == [False, False, True]
