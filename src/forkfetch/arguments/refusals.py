"""Why a value cannot be sent, and what would work."""

import enum
import math
import re
import reprlib
from collections import defaultdict, deque
from typing import Any

import msgspec

from forkfetch.arguments import annotations, conversions, models, zones
from forkfetch.arguments.annotations import Unusable, name_of
from forkfetch.arguments.comparing import Change
from forkfetch.arguments.conversions import JSON_TYPES, AppCodecs, NotData
from forkfetch.arguments.converter import Native

_NO_NAN = "JSON has no NaN or infinity. Pass None, or a string"
OF_VALIDATORS = (
    ". A model's validators see a fixed offset in place of a time zone. If one needs the zone, move that work to a "
    "property, or have it convert the datetime first, as with .astimezone(ZoneInfo(...))"
)


def unusable(annotation: Any, error: Exception) -> Unusable:
    """From what building its decoder raised."""
    if isinstance(error, NameError):
        return annotations.unresolved(error)
    if "union" not in str(error).lower():
        return Unusable(f"Its annotation, {name_of(annotation)}, cannot be used ({error}). Use a simpler one")
    return Unusable(
        f"Its annotation, {name_of(annotation)}, has a union whose members JSON cannot tell apart. "
        "Keep one of them, or convert the value to JSON first, as with str(...)"
    )


def _can_travel(cls: type, own: AppCodecs) -> bool:
    return cls in own.by_class or not conversions.is_foreign(cls) or conversions.built_in(cls) is not None


def _codec_advice(cls: type) -> str:
    return f"Pass its id or a string, or annotate it and declare app.codec({cls.__name__}, encode=..., decode=...)"


def _type_advice(value: object, annotation: Any, unusable: Unusable | None, own: AppCodecs) -> str:
    cls = type(value)
    if unusable is not None:
        return unusable.advice
    if isinstance(value, defaultdict):
        return "Its default cannot be sent, so annotate it as dict"
    if not _can_travel(cls, own):
        return _codec_advice(cls)
    name = "Path" if cls.__module__.startswith("pathlib") else cls.__name__
    if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
        return "Use strings as its keys, or annotate their type, as in dict[int, str]"
    if annotations.is_open(annotation):
        return f"Annotate it as {name}, or " + (
            "pass its .value" if isinstance(value, enum.Enum) else "use JSON values"
        )
    expected = annotations.class_of(annotation)
    if expected in cls.__mro__[1:] and (models.is_model(cls) or annotations.field_names(cls) is not None):
        return f"Its annotation says {name_of(annotation)}, so make that {name_of(annotation)} | {name}"
    return f"Make it match its annotation, {name_of(annotation)}" + (
        "" if cls in JSON_TYPES else f", or say {name} there"
    )


def of_change(change: Change, unusable: Unusable | None, own: AppCodecs) -> str:
    given, cls = change.given, type(change.given)
    subject = f"its {change.path.lstrip('. ')}" if change.path else "it"
    if models.is_secret(given):
        return (
            f"{subject} is a secret, which pydantic does not write. Payloads are not encrypted, so have the job look "
            "it up, or give the field a serializer"
        )
    if isinstance(given, float) and not math.isfinite(given):
        fix = _NO_NAN
    elif isinstance(given, zones.Moment) and zones.zone_of(given) is None:
        return (
            f"{subject} would lose its time zone, which is not a ZoneInfo with a key. "
            'Give it one, as with .astimezone(ZoneInfo("Europe/Paris")), or convert it to UTC'
        )
    elif cls in own.by_class and type(change.arrived) is cls:
        fix = f"Have the codec of {cls.__name__} decode to a value that is equal"
        fix += ", and send the name of each time zone" if zones.found_in(given) else ""
    elif change.owner is not None and models.is_model(cls):
        fix = f"Make that field of {change.owner.__name__} a union that has {cls.__name__}, with a discriminator"
    elif isinstance(given, deque) and given.maxlen is not None:
        fix = "Its maxlen cannot be sent, so pass a deque without one"
    elif change.owner is not None:
        fix = (
            f"{change.owner.__name__} does not read back what it writes: that is excluded, private, untyped, or "
            "changed by a serializer or a validator. Mend that, or declare an app.codec for the model"
        )
    elif (
        isinstance(given, dict)
        and cls is not dict
        and isinstance(change.arrived, dict)
        and change.annotation is not Any
    ):
        fix = "Pass a plain dict of its items"
    elif change.is_no_field:
        fix = (
            "Only fields are sent, so make it a field of a dataclass, or declare an app.codec. "
            "If it is a cache, make it a cached_property"
        )
    elif cls is type(change.arrived) and cls in (str, int, float, bool):
        fix = "A __post_init__ or a converter changes it each time. Have that leave alone what it has changed before"
    else:
        fix = _type_advice(given, change.annotation, unusable, own)
    return f"{subject} would arrive as {reprlib.repr(change.arrived)}. {fix}"


def of_error(error: Exception, value: object, converter: Native, unusable: Unusable | None, own: AppCodecs) -> str:
    annotation, classes = converter.annotation, converter.classes
    if isinstance(error, RecursionError):
        return "it nests too deeply, or contains itself. Pass a flatter value"
    if isinstance(error, models.NotReadBack):
        return f"{error}. Give that field a valid value and a serializer that suits it, or declare an app.codec"
    if isinstance(error, NotData):
        is_typed = annotation is not Any and _can_travel(type(error.value), own)
        problem = f"its annotation does not name {type(error.value).__name__}" if is_typed else str(error)
        return f"{problem}. {_type_advice(error.value, annotation if error.value is value else Any, unusable, own)}"
    if "got `null`" in str(error) and re.search(r"\b(nan|inf)\b", repr(value)):
        return _NO_NAN
    if isinstance(error, UnicodeError):
        return f"{error}. Pass valid text, or bytes to a parameter that is annotated so"
    for cls in classes:
        if not _can_travel(cls, own) and cls is not object and cls.__module__ != "collections.abc":
            fix = "Annotate it as dict" if issubclass(cls, defaultdict) else _codec_advice(cls)
            return f"{error}, and nothing turns JSON into a {cls.__name__}. {fix}"
    problem = str(error) if isinstance(error, msgspec.MsgspecError) else f"{type(error).__name__}: {error}"
    if coded := sorted(cls.__name__ for cls in classes.keys() & own.by_class.keys()):
        return f"{problem}. Make it match its annotation, and check the codec of {' and '.join(coded)}"
    if unusable is not None or annotation is Any:
        return f"{problem}. {unusable.advice if unusable else 'Use JSON values'}"
    return f"{problem}. Make it match its annotation, {name_of(annotation)}"
