"""One value's trip through JSON, by its annotation. What would not arrive as it left is refused."""

import dataclasses
import datetime
import enum
import inspect
import reprlib
import sys
import typing
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import msgspec

_SCALARS = frozenset({str, int, bool, type(None)})


class _NotData(TypeError):
    """A type that no annotation could restore."""


def _plain_string(value: object) -> str:
    if isinstance(value, str):
        return str.encode(value).decode()
    raise _NotData(f"{type(value).__name__} is not JSON")


encode = msgspec.json.Encoder(enc_hook=_plain_string).encode
encode_canonically = msgspec.json.Encoder(enc_hook=_plain_string, order="sorted").encode


def _field_names(value: Any) -> list[str] | None:
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    return list(value.__struct_fields__) if isinstance(value, msgspec.Struct) else None


def same(given: Any, arrived: Any) -> bool:
    """Equal and of one type throughout, but for a str subclass, a tuple as a list, and an int as a float."""
    kind, arrived_kind = type(given), type(arrived)
    if isinstance(given, list | tuple):
        sequences = kind is arrived_kind or {kind, arrived_kind} == {list, tuple}
        return sequences and len(given) == len(arrived) and all(map(same, given, arrived))
    if kind is not arrived_kind:
        if arrived_kind is str and isinstance(given, str) and not isinstance(given, enum.Enum):
            return str.__eq__(given, arrived)
        return (kind, arrived_kind) == (int, float) and bool(given == arrived)
    if kind in (dict, set, frozenset):
        keys = {key: key for key in arrived}
        if len(given) != len(keys) or not all(key in keys and same(key, keys[key]) for key in given):
            return False
        return kind is not dict or all(same(value, arrived[key]) for key, value in given.items())
    if isinstance(given, datetime.datetime):  # A zone arrives as its offset; == is false across zones in a fold.
        return (given.replace(tzinfo=None), given.utcoffset()) == (arrived.replace(tzinfo=None), arrived.utcoffset())
    if (names := _field_names(given)) is not None:
        return all(same(getattr(given, name), getattr(arrived, name)) for name in names)
    return bool(given == arrived)


def resolve_annotation(function: Callable[..., Any], annotation: Any) -> Any:
    """The type that an annotation names, or Any if it is absent or cannot be resolved."""
    if annotation is inspect.Parameter.empty:
        return Any
    original = inspect.unwrap(function)
    module = sys.modules.get(getattr(original, "__module__", ""))
    namespace = getattr(original, "__globals__", None) or getattr(module, "__dict__", {})
    try:
        holder = SimpleNamespace(__annotations__={"value": annotation})
        return typing.get_type_hints(holder, namespace, include_extras=True)["value"]
    except Exception:
        return Any


class Codec:
    def __init__(self, annotation: Any) -> None:
        try:
            decoder = msgspec.json.Decoder(annotation)
        except Exception:  # Such as a union that JSON cannot tell apart.
            annotation, decoder = Any, msgspec.json.Decoder()
        self.type = annotation
        self.decode: Callable[[Any], Any] = decoder.decode
        # Values of these types need no trial.
        self.trusted = _SCALARS if annotation is Any else frozenset(kind for kind in _SCALARS if kind is annotation)

    def encode(self, value: object, what: str) -> bytes:
        """Raises TypeError, naming `what`, unless the value would arrive as it is."""
        fix = "Use JSON values, or annotate its type" if self.type is Any else "Make it match its annotation"
        try:
            text = encode(value)
            arrived = self.decode(text)
            if same(value, arrived):
                return text
            problem = f"it would arrive as {reprlib.repr(arrived)}"
        except RecursionError:
            problem = "it nests too deeply, or contains itself"
        except _NotData as error:
            problem, fix = str(error), "Pass its id, a string or a dataclass instead"
        except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
            problem = str(error)
        raise TypeError(f"{what} ({type(value).__name__}) cannot be sent: {problem}. {fix}.")


PLAIN = Codec(Any)
