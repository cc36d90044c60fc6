"""The classes that msgspec does not convert, or not as the app wants, and how each becomes JSON and comes back."""

import functools
import inspect
import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import time
from pathlib import PurePath
from typing import Any

import msgspec

from forkfetch.arguments import annotations, models, signatures, zones
from forkfetch.arguments.comparing import is_intact, is_numpy_number, json_scalar

JSON_TYPES = (str, int, float, bool, type(None), list, dict)
CONTAINERS = (dict, list, tuple, set, frozenset, deque)

_TIME_OF_DAY = re.compile(rb'"\d\d:\d\d:\d\d')


class NotData(TypeError):
    def __init__(self, value: object) -> None:
        super().__init__(f"{type(value).__name__} is not JSON")
        self.value = value


@dataclass(frozen=True)
class Conversion:
    """`read` is given the JSON value of what `write` gave."""

    write: Callable[[Any], Any]
    read: Callable[[Any], Any]
    overrides: bool = False  # Left to itself, msgspec would not ask for it, or would refuse what it gives.


def as_scalar(value: object) -> object:
    if (scalar := json_scalar(value)) is value:
        raise NotData(value)
    return scalar


def is_foreign(cls: type) -> bool:
    """To msgspec."""
    is_record = annotations.field_names(cls) is not None
    return not is_record and isinstance(msgspec.inspect.type_info(cls), msgspec.inspect.CustomType)


@functools.lru_cache(maxsize=1024)
def built_in(cls: type) -> Conversion | None:
    """For a class that needs no codec of the app's, though msgspec does not know it."""
    if not is_foreign(cls):
        return None
    if models.is_model(cls) or models.is_pydantic_type(cls):
        pydantic = models.ByPydantic(cls)
        return Conversion(
            functools.partial(pydantic.write, is_intact=is_intact), pydantic.read, overrides=not models.is_model(cls)
        )
    if issubclass(cls, PurePath):
        return Conversion(str, cls)
    if issubclass(cls, CONTAINERS) and not issubclass(cls, defaultdict):
        return Conversion(dict if issubclass(cls, dict) else list, cls, overrides=True)
    return Conversion(as_scalar, cls) if issubclass(cls, str | int | float) or is_numpy_number(cls) else None


@functools.lru_cache(maxsize=1024)
def _parameters(cls: type) -> tuple[str, ...]:
    return tuple(signatures.signature(cls).parameters)


def build(cls: type, fields: dict[str, Any]) -> object:
    """A record, from its fields. attrs names a private field's parameter without the underscore."""
    if annotations.is_typed_dict(cls):
        return fields
    parameters = {name: name for name in _parameters(cls)}
    parameters |= {f"_{name}": name for name in parameters if name not in fields}
    record = cls(**{parameters[name]: value for name, value in fields.items() if name in parameters})
    for name in fields.keys() - parameters.keys():
        object.__setattr__(record, name, fields[name])
    return record


def nearest(value: object, known: Mapping[type, object]) -> type | None:
    found = next((cls for cls in type(value).__mro__ if cls in known), None)
    if found is None and models.is_model(type(value)):
        return next((cls for cls in known if models.unsubscripted(cls) is type(value)), None)
    return found


def walked(value: Any, write: Callable[[Any], Any], write_key: Callable[[Any], Any]) -> Any:
    """With each part put through `write`, which gives back those that it has nothing to do with."""
    value = write(value)
    if isinstance(value, dict):
        return {write_key(key): walked(part, write, write_key) for key, part in value.items()}
    if isinstance(value, list | tuple | deque):
        return [walked(part, write, write_key) for part in value]
    if isinstance(value, set | frozenset):
        return sorted((walked(part, write, write_key) for part in value), key=repr)
    return value


class AppCodecs:
    """What `app.codec` has declared."""

    def __init__(self) -> None:
        self.by_class: dict[type, Conversion] = {}
        self._encode_sorted = msgspec.json.Encoder(enc_hook=self._in_key, order="sorted").encode

    def add(self, cls: type, encode: Callable[[Any], Any], decode: Callable[[Any], Any]) -> None:
        if not isinstance(cls, type) or annotations.class_of(cls) is not cls:
            raise TypeError(f"A codec is for a class, as in app.codec(Money, encode=..., decode=...), not {cls!r}.")
        if cls in JSON_TYPES or cls in CONTAINERS or cls is object:
            raise TypeError(f"A codec cannot be for every {cls.__name__}. Give it a class of your own.")
        if not (callable(encode) and callable(decode)):
            raise TypeError("A codec's encode and decode must be functions, as in encode=str, decode=Money.parse.")
        if inspect.iscoroutinefunction(encode) or inspect.iscoroutinefunction(decode):
            raise TypeError("A codec's encode and decode must be plain functions, not async ones.")
        known, conversion = self.by_class.get(cls), Conversion(encode, decode, overrides=True)
        if known not in (None, conversion):
            raise ValueError(f"This app has a codec for {cls.__name__} already. Declare it once, beside the App.")
        self.by_class[cls] = conversion

    def key_text(self, value: object) -> bytes:
        """The same for equal values, in every process. Raises TypeError."""
        if type(value) in (str, int):
            return self._encode_sorted(value)
        if self.by_class:
            value = walked(value, self._by_codec, self._by_codec)
        text = self._encode_sorted(value)
        # A time of day in a named zone has no offset, so only that zone tells 09:00 in Paris from 09:00 in Tokyo.
        if _TIME_OF_DAY.search(text) and (found := zones.found_in(value, time)):
            return self._encode_sorted([value, found])
        return text

    def _by_codec(self, value: object) -> object:
        return conversion.write(value) if (conversion := self.by_class.get(type(value))) else value

    def _in_key(self, value: Any) -> object:
        if cls := nearest(value, self.by_class):
            return self.by_class[cls].write(value)
        if models.is_model(type(value)):  # Not as JSON, where the order of a set would differ between processes.
            return [models.unsubscripted(type(value)).__name__, value.model_dump()]
        kind: type = type(value)
        if (conversion := built_in(kind)) is None:
            raise NotData(value)
        return conversion.write(value)
