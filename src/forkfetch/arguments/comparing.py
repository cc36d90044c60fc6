"""Whether a value has arrived as it was given and, if not, where it has changed."""

import datetime
import enum
import functools
from collections import deque
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import PurePath
from types import MemberDescriptorType
from typing import Any, get_args
from uuid import UUID

from forkfetch.arguments import annotations, models, zones

SCALARS = frozenset({str, int, bool, type(None)})
_BASES = (str, int, float, list, tuple, dict, set, frozenset, deque)
_DATA = (*_BASES, bytes, Decimal, UUID, datetime.date, datetime.time)
_DEEPEST_STATE = 8  # In objects and containers. A lock or a client may lead back to itself.


def is_numpy_number(cls: type) -> bool:
    return cls.__module__ == "numpy" and cls.__name__.startswith(("bool", "int", "uint", "float"))


def json_scalar(value: Any) -> Any:
    """The string or number that one of a subclass, or one of numpy's, holds. Anything else as it is."""
    if isinstance(value, str):
        return str.encode(value).decode()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return int.__int__(value) if isinstance(value, int) else float.__float__(value)
    return value.item() if is_numpy_number(type(value)) else value


def _attributes(record: Any) -> dict[str, Any]:
    """The public data that has been set on it, in a field or not. What a cached_property holds can be made again."""
    return {
        name: value
        for name, value in getattr(record, "__dict__", {}).items()
        if isinstance(value, _DATA) and name[:1] != "_" and not hasattr(getattr(type(record), name, None), "__get__")
    }


def _has_lost_attributes(given: Any, arrived: Any) -> bool:
    """For a subclass of a JSON type or a container, which is sent as its base."""
    is_subclass = hasattr(given, "__dict__") and type(given) is type(arrived) and isinstance(given, _BASES)
    return is_subclass and given is not arrived and not same(_attributes(given), _attributes(arrived))


@functools.lru_cache(maxsize=1024)
def _slots(cls: type) -> list[str]:
    """Not those that attrs makes, which hold fields and caches."""
    bases = (vars(base) for base in cls.__mro__ if "__slots__" in vars(base) and "__attrs_attrs__" not in vars(base))
    return [name for base in bases for name, each in base.items() if isinstance(each, MemberDescriptorType)]


def _state(value: Any, fields: Container[str] = ()) -> dict[str, Any]:
    """What it holds beside these fields, private or not, but for caches and the bookkeeping of Python and attrs."""
    cls: type = type(value)
    return {
        name: getattr(value, name, None)
        for name in (*getattr(value, "__dict__", ()), *_slots(cls))
        if name not in fields and not name.startswith(("__", "_attrs_")) and not models.is_cache(cls, name)
    }


def _holds_the_same(given: Any, arrived: Any, depth: int = _DEEPEST_STATE) -> bool:
    """For what a constructor makes again. Two locks are not equal, so such objects count by the data in them."""
    if given is arrived or not depth:
        return True
    if type(given) is not type(arrived):
        return same(given, arrived)
    if isinstance(given, dict):
        given, arrived = [*given, *given.values()], [*arrived, *(arrived.get(key) for key in given)]
    if isinstance(given, list | tuple | deque):
        return len(given) == len(arrived) and all(map(_holds_the_same, given, arrived, [depth - 1] * len(given)))
    if (fields := models.fields_of(given)) is not None:
        return _holds_the_same(fields | _state(given), (models.fields_of(arrived) or {}) | _state(arrived), depth)
    if isinstance(given, enum.Enum | type) or (_has_equality(type(given)) and not callable(given)):
        return same(given, arrived) or (not isinstance(given, _DATA) and repr(given) == repr(arrived))  # An array.
    return _holds_the_same(_state(given), _state(arrived), depth)


def _lost_state(given: Any, arrived: Any, fields: Container[str]) -> str | None:
    """The name of an attribute that is no field, and that the constructor has not given again."""
    for name, value in _state(given, fields).items():
        if not _holds_the_same(value, getattr(arrived, name, None)):
            return name
    return None


def _reading(moment: zones.Moment) -> tuple[object, ...]:
    return moment.replace(tzinfo=None), moment.utcoffset(), zones.zone_of(moment)


def same(given: Any, arrived: Any) -> bool:
    """Equal and of one type throughout, but for a str subclass, a tuple as a list, and an int as a float."""
    kind, arrived_kind = type(given), type(arrived)
    if kind is arrived_kind and kind in SCALARS:
        return bool(given == arrived)
    if kind not in _BASES and _has_lost_attributes(given, arrived):
        return False
    if isinstance(given, (list, tuple)):
        sequences = kind is arrived_kind or {kind, arrived_kind} == {list, tuple}
        return sequences and len(given) == len(arrived) and all(map(same, given, arrived))
    if kind is not arrived_kind:
        if arrived_kind is str and isinstance(given, str) and not isinstance(given, enum.Enum):
            return str.__eq__(given, arrived)
        return (kind, arrived_kind) == (int, float) and bool(given == arrived)
    if isinstance(given, (dict, set, frozenset)):
        keys = {key: key for key in arrived}
        if len(given) != len(keys) or not all(key in keys and same(key, keys[key]) for key in given):
            return False
        return not isinstance(given, dict) or all(same(value, arrived[key]) for key, value in given.items())
    if isinstance(given, zones.Moment):  # == takes no notice of the zone.
        is_same_zone = given.tzinfo is arrived.tzinfo or zones.zone_of(given) is not None
        return is_same_zone and _reading(given) == _reading(arrived)
    if (names := annotations.field_names(kind)) is not None:
        are_same = all(same(getattr(given, name), getattr(arrived, name)) for name in names)
        return are_same and _lost_state(given, arrived, names) is None
    if models.is_model(kind):
        contents = models.contents(given)
        return same(contents, models.contents(arrived)) and _lost_state(given, arrived, contents) is None
    if kind is deque:
        return given.maxlen == arrived.maxlen and same(list(given), list(arrived))
    return (given == arrived) is True  # An array's == gives an array.


@dataclass(frozen=True)
class Change:
    """`path` leads from the whole value to this part, and `owner` is the innermost model on the way, if any."""

    path: str
    given: Any
    arrived: Any
    annotation: Any
    owner: type | None
    is_no_field: bool = False


class Comparison:
    """For a value that is not the `same`. A subclass of a JSON type may arrive as the annotated type."""

    def __init__(self, annotation: Any, writers: Mapping[type, Callable[[Any], Any]]) -> None:
        """`writers` are the `encode` functions of the app's codecs."""
        self._annotation, self._writers = annotation, writers

    def first_change(self, given: Any, arrived: Any) -> Change | None:
        return self._first_in(Change("", given, arrived, self._annotation, None))

    def _first_in(self, pair: Change) -> Change | None:
        if same(pair.given, pair.arrived) or self._is_as_good(pair):
            return None
        if (parts := self._parts(pair)) is None:
            return pair
        return next(filter(None, map(self._first_in, parts)), None) or self._in_state(pair)

    @staticmethod
    def _in_state(pair: Change) -> Change | None:
        given, arrived = pair.given, pair.arrived
        if (fields := models.fields_of(given)) is None or (name := _lost_state(given, arrived, fields)) is None:
            return None
        owner = type(given) if models.is_model(type(given)) else pair.owner
        values = getattr(given, name), getattr(arrived, name, None)
        return Change(f"{pair.path}.{name}", *values, Any, owner, is_no_field=True)

    def _is_as_good(self, pair: Change) -> bool:
        given, arrived = pair.given, pair.arrived
        if isinstance(given, PurePath):
            return bool(given == arrived)
        is_alike, has_equality = type(given) is type(arrived), _has_equality(type(given))
        if (write := self._writers.get(annotations.class_of(pair.annotation) or type(arrived))) is not None:
            if zones.found_in(given) and self._in_state(pair):  # Its zones were put back after the codec had built it.
                return False
            if has_equality and isinstance(is_equal := given == arrived, bool):
                return is_equal
            return is_alike and same(write(given), write(arrived))
        if _has_lost_attributes(given, arrived):
            return False
        if is_alike and not has_equality and pair.owner is not None:
            return models.fields_of(given) is None and _holds_the_same(given, arrived)  # Such as a model's lock.
        if isinstance(given, enum.Enum) and (
            annotations.is_open(pair.annotation) or type(given) in get_args(annotations.bare(pair.annotation))
        ):
            return False
        return same(json_scalar(given), json_scalar(arrived) if is_alike else arrived)

    def _parts(self, pair: Change) -> list[Change] | None:
        """None if the two differ as wholes."""
        given, arrived = pair.given, pair.arrived
        owner = type(given) if models.is_model(type(given)) else pair.owner

        def part(label: str, step: object, one: object, other: object, is_key: bool = False) -> Change:
            if models.is_model(type(given)):
                annotation = getattr(type(given).model_fields.get(step), "annotation", Any)
            else:
                annotation = annotations.of_part(pair.annotation, given, step, is_key=is_key)
            is_no_field = pair.is_no_field or (label[0] == "." and step not in (models.fields_of(given) or ()))
            return Change(pair.path + label, one, other, annotation, owner, is_no_field)

        if type(given) in self._writers or (isinstance(given, deque) and given.maxlen is not None):
            return None
        read = _attributes if _has_lost_attributes(given, arrived) else models.fields_of
        if (fields := read(given)) is not None and (others := read(arrived)) is not None:
            if models.unsubscripted(type(given)) is not models.unsubscripted(type(arrived)):
                return None
            return [part(f".{name}", name, fields.get(name), others.get(name)) for name in fields | others]
        is_alike = type(given) is type(arrived) or type(given) is tuple
        if not is_alike and annotations.is_open(pair.annotation if fields is not None else self._annotation):
            return None
        if isinstance(given, list | tuple | deque) and isinstance(arrived, list | tuple | deque):
            pairs = enumerate(zip(given, arrived, strict=False))
            return [part(f"[{at}]", at, *each) for at, each in pairs] if len(given) == len(arrived) else None
        if isinstance(given, set | frozenset) and isinstance(arrived, type(given)) and given == arrived:
            members = {member: member for member in arrived}
            return [part(f"{{{member!r}}}", 0, member, members[member]) for member in given]
        if isinstance(given, dict) and isinstance(arrived, dict) and given.keys() == arrived.keys():
            if type(given) is not dict and list(given) != list(arrived):
                return None
            keys = {key: key for key in arrived}
            changes = [part(f" (the key {key!r})", key, key, keys[key], is_key=True) for key in given]
            return changes + [part(f"[{key!r}]", key, value, arrived[key]) for key, value in given.items()]
        return None


def is_intact(given: object, arrived: object) -> bool:
    """But for its zones, which travel beside it."""
    if same(given, arrived):
        return True
    return Comparison(type(given), {}).first_change(given, zones.restored(arrived, zones.found_in(given))) is None


def _has_equality(cls: Any) -> bool:
    return cls.__eq__ is not object.__eq__
