"""Pydantic 2's models and types, through its own serializer. Nothing here imports pydantic unless the app has."""

import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from forkfetch.arguments.annotations import field_names

# Beside a model's fields, since a job may ask which of them were set: the others, for each model in turn.
_UNSET = "forkfetch_unset"


class NotReadBack(TypeError):
    pass


def is_model(cls: type) -> bool:
    return hasattr(cls, "__pydantic_generic_metadata__")


def is_pydantic_type(cls: type) -> bool:
    return hasattr(cls, "__get_pydantic_core_schema__") and "pydantic" in sys.modules


def is_secret(value: object) -> bool:
    return hasattr(type(value), "get_secret_value")


def is_cache(cls: type, name: str) -> bool:
    """Whether an instance's attribute is what a cached_property, or the like of it, can make again."""
    declared = inspect.getattr_static(cls, name, None)
    return hasattr(declared, "__get__") and not hasattr(declared, "__set__") and not inspect.isfunction(declared)


def unsubscripted(cls: type) -> type:
    """Page for Page[Item], which pydantic makes a subclass."""
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def contents(model: Any) -> dict[str, Any]:
    fields = {name: getattr(model, name, None) for name in type(model).model_fields}
    return fields | (model.__pydantic_extra__ or {}) | (model.__pydantic_private__ or {})


def fields_of(value: Any) -> dict[str, Any] | None:
    """None unless it is a model or a record."""
    if is_model(type(value)):
        return contents(value)
    names = field_names(type(value))
    return None if names is None else {name: getattr(value, name) for name in names}


def _models_in(value: Any) -> Iterator[Any]:
    if is_model(type(value)):
        yield value
        value = [getattr(value, name, None) for name in type(value).model_fields]
    if isinstance(value, dict | list | tuple):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _models_in(part)


class ByPydantic:
    def __init__(self, cls: type) -> None:
        self._pydantic = sys.modules["pydantic"]
        self._adapter = self._pydantic.TypeAdapter(cls)
        knows_names = "by_name" in inspect.signature(self._adapter.validate_json).parameters  # From pydantic 2.11.
        self._reading = {"by_name": True} if knows_names else {}

    def write(self, value: object, is_intact: Callable[[object, object], bool]) -> object:
        """In the first way that reads back. A field's two aliases may differ, and a default need not be valid."""
        unset = [sorted(type(model).model_fields.keys() - model.model_fields_set) for model in _models_in(value)]
        written: list[object] = []
        errors: list[Exception] = []
        for exclude_defaults, by_alias in itertools.product((False, True), (True, False)):
            try:
                data = self._adapter.dump_python(
                    value, mode="json", by_alias=by_alias, exclude_defaults=exclude_defaults, round_trip=True,
                    warnings=False,
                )  # fmt: skip
                data = data | {_UNSET: unset} if isinstance(data, dict) and any(unset) else data
                if is_intact(value, self.read(data)):
                    return data
                written.append(data)
            except Exception as error:  # The model's own code may raise anything.
                errors.append(error)
        if not written:
            raise NotReadBack(f"pydantic cannot write a {type(value).__name__} and read it back ({errors[0]})")
        return written[0]  # Its caller will say what has changed.

    def read(self, data: Any) -> object:
        unset: list[list[str]] = []
        if isinstance(data, dict) and _UNSET in data:
            data = dict(data)
            unset = data.pop(_UNSET)
        try:
            value = self._adapter.validate_json(msgspec.json.encode(data), **self._reading)
        except self._pydantic.ValidationError as error:  # Its own text has many lines, and quotes the input.
            problems = (f"{'.'.join(map(str, each['loc'])) or error.title}: {each['msg']}" for each in error.errors())
            raise ValueError("; ".join(problems)) from None
        for model, names in zip(_models_in(value), unset, strict=False):
            model.model_fields_set.update(type(model).model_fields)
            model.model_fields_set.difference_update(names)
        return value
