"""A value whose type JSON cannot show travels as {"forkfetch_type": NAME, "value": ...}."""

from typing import Any

_FIELD = "forkfetch_type"


def attach(name: str, value: object) -> dict[str, object]:
    return {_FIELD: name, "value": value}


def name_in(data: Any) -> str | None:
    is_labelled = isinstance(data, dict) and data.keys() == {_FIELD, "value"} and isinstance(data[_FIELD], str)
    return data[_FIELD] if is_labelled else None


def any_in(text: Any) -> bool:
    """False only if this JSON has none."""
    return _FIELD.encode() in bytes(text)
