"""Reading annotations: what they name, and what is inside that."""

import dataclasses
import functools
import inspect
import os
import sys
import types
import typing
from collections.abc import Callable, Container, Mapping
from pathlib import Path
from typing import Any, Union, get_args, get_origin

_QUALIFIERS = ("Annotated", "Final", "Required", "NotRequired", "ReadOnly")


@dataclasses.dataclass(frozen=True)
class Unusable:
    """Stands for an annotation that tells nothing. `advice` is for a value that needed it."""

    advice: str


def resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """The type that an annotation of this function names: Any if it is absent, and Unusable if it is not defined."""
    if annotation is inspect.Parameter.empty:
        return Any
    module = sys.modules.get(getattr(function, "__module__", ""))
    namespace = getattr(function, "__globals__", None) or getattr(module, "__dict__", {})
    try:
        annotated = types.SimpleNamespace(__annotations__={"value": annotation})
        return typing.get_type_hints(annotated, namespace, include_extras=True)["value"]
    except Exception as error:
        return unresolved(error)


def unresolved(error: Exception) -> Unusable:
    return Unusable(
        f"Its annotation cannot be resolved at run time ({error}). Import or define what it names at the top level "
        "of its module, and not under TYPE_CHECKING"
    )


def bare(annotation: Any) -> Any:
    """Without Annotated, NewType, a `type` alias and their like."""
    if getattr(origin := get_origin(annotation), "__name__", None) in _QUALIFIERS:
        return bare(get_args(annotation)[0])
    if type(origin or annotation).__name__ == "TypeAliasType":
        return bare(origin.__value__[get_args(annotation)] if origin else annotation.__value__)
    if isinstance(annotation, typing.TypeVar) and isinstance(annotation.__bound__, type):
        return annotation.__bound__
    return bare(annotation.__supertype__) if isinstance(annotation, typing.NewType) else annotation


def is_open(annotation: Any) -> bool:
    return bare(annotation) in (Any, object)


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, types.UnionType)


def class_of(annotation: Any) -> type | None:
    annotation = bare(annotation)
    cls = get_origin(annotation) or annotation
    if cls is Any or is_union(annotation) or not isinstance(cls, type):
        return None
    return Path if cls is os.PathLike else cls


def name_of(annotation: Any) -> str:
    is_class = isinstance(annotation, type) and not get_args(annotation)
    return annotation.__qualname__ if is_class else repr(annotation).replace("typing.", "")


def is_typed_dict(cls: type) -> bool:
    return hasattr(cls, "__required_keys__")


def field_names(cls: type) -> list[str] | None:
    """Of a record: a dataclass, an attrs class, a Struct, a named tuple or a TypedDict."""
    if dataclasses.is_dataclass(cls):
        return [field.name for field in dataclasses.fields(cls)]
    if hasattr(cls, "__attrs_attrs__"):
        return [field.name for field in cls.__attrs_attrs__]
    if is_typed_dict(cls):
        return list(cls.__annotations__)
    names = getattr(cls, "_fields" if issubclass(cls, tuple) else "__struct_fields__", None)
    return None if names is None else list(names)


@functools.lru_cache(maxsize=1024)
def _hints(cls: type) -> dict[str, Any]:
    def named(part: Any) -> Any:  # Python 3.10 leaves the string in list["Node"].
        return resolve(cls, part) if isinstance(part, str) else None

    hints = {field.name: field.type for field in getattr(cls, "__attrs_attrs__", ()) if field.type}  # attr.ib(type=...)
    hints |= typing.get_type_hints(cls, include_extras=True)
    return {name: replaced(hint, named, named) for name, hint in hints.items()}


def field_types(annotation: Any) -> dict[str, Any]:
    """Empty unless it names a record. Raises NameError if a field's annotation is not defined."""
    if (cls := class_of(annotation)) is None or not (names := field_names(cls)):
        return {}
    hints = _hints(cls)
    given = dict(zip(getattr(cls, "__parameters__", ()), get_args(bare(annotation)), strict=False))

    def filled_in(hint: Any) -> Any:
        if isinstance(hint, typing.TypeVar):
            return given.get(hint, Any)
        variables = getattr(hint, "__parameters__", ()) if get_args(hint) else ()
        return hint[tuple(given.get(each, Any) for each in variables)] if variables else hint

    return {name: filled_in(hints.get(name, Any)) for name in names}


def mentioned(annotation: Any, opaque: Container[type] = ()) -> dict[type, Any]:
    """Every class in it and in the fields of its records, but for the `opaque` ones, with a part that names it."""
    seen: list[Any] = []
    classes: dict[type, Any] = {}
    waiting = [annotation]
    while waiting:
        if (each := bare(waiting.pop())) not in seen and get_origin(each) is not typing.Literal:
            seen.append(each)
            if (cls := class_of(each)) is not None:
                classes.setdefault(cls, each)
            if cls not in opaque:
                waiting += (*get_args(each), *field_types(each).values())
    return classes


def replaced(annotation: Any, stand_in: Callable[[Any], Any], key_stand_in: Callable[[Any], Any]) -> Any:
    """With each part for which `stand_in` gives something replaced by that."""
    annotation, given = bare(annotation), annotation
    if (other := stand_in(annotation)) is not None:
        return other
    origin, parts = get_origin(annotation), get_args(annotation)
    if not parts or origin is typing.Literal:
        return given
    new = [replaced(part, stand_in, key_stand_in) for part in parts]
    if isinstance(origin, type) and issubclass(origin, Mapping):
        new[0] = replaced(parts[0], key_stand_in, key_stand_in)
    if new == list(parts):
        return given
    return (Union if is_union(annotation) else origin)[tuple(new)]


def of_part(annotation: Any, container: object, step: object, *, is_key: bool = False) -> Any:
    """What it says of one item, key or field of a value, or Any."""
    annotation = bare(annotation)
    parts = get_args(annotation)
    if is_union(annotation):
        found = (of_part(member, container, step, is_key=is_key) for member in parts)
        return next((each for each in found if each is not Any), Any)
    if fields := field_types(annotation):
        return str if is_key else fields.get(step) or dict(enumerate(fields.values())).get(step, Any)  # type: ignore[call-overload]
    if (
        not parts
        or class_of(annotation) is None
        or isinstance(container, dict) != issubclass(get_origin(annotation), Mapping)
    ):
        return Any
    if isinstance(container, dict):
        return parts[0] if is_key else (*parts, Any)[1]
    is_fixed = get_origin(annotation) is tuple and parts[-1] is not ...
    return dict(enumerate(parts)).get(step, Any) if is_fixed else parts[0]  # type: ignore[call-overload]
