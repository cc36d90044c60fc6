"""What JSON's text for a datetime or a time leaves out: its zone, and its `fold`.

A value that has any travels as {"forkfetch_zones": {PATH: {"key": "Europe/Paris"}}, "value": ...}.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, time, timezone, tzinfo
from typing import Any, Literal
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Raw

from forkfetch.arguments import models

Moment = datetime | time

_FIELD = b'"forkfetch_zones"'


class Zone(msgspec.Struct, omit_defaults=True, frozen=True):
    key: str | None = None  # Of a ZoneInfo.
    name: str | None = None  # Of a fixed offset, such as the "CET" that astimezone() gives.
    fold: Literal[0, 1] = 0


class _Zoned(msgspec.Struct, forbid_unknown_fields=True):
    forkfetch_zones: dict[str, Zone]
    value: Raw


@dataclass(eq=False)
class Unbuilt:
    """A record whose constructor waits until its fields have their zones, since it may derive something from them."""

    build: Callable[[dict[str, Any]], object]
    fields: dict[str, Any]


_decode_zoned = msgspec.json.Decoder(_Zoned).decode
_NOTHING = Zone()


def zone_of(moment: Moment) -> Zone | None:
    """None if it cannot be sent: a zone whose offset changes, and that ZoneInfo cannot look up by a key."""
    zone, fold = moment.tzinfo, moment.fold
    if zone is None or zone is timezone.utc:
        return Zone(fold=1) if fold else _NOTHING
    if isinstance(zone, ZoneInfo) and zone.key:
        return Zone(key=zone.key, fold=1 if fold else 0)
    if (offset := zone.utcoffset(None)) is None:
        return None
    is_named = isinstance(zone, timezone) and zone.tzname(None) != timezone(offset).tzname(None)
    return Zone(name=zone.tzname(None) if is_named else None, fold=1 if fold else 0)


def _in_zone(moment: Moment, zone: Zone) -> Moment:
    offset = moment.utcoffset()
    wanted: tzinfo | None = moment.tzinfo
    if zone.key is not None:
        try:
            wanted = ZoneInfo(zone.key)
        except (KeyError, OSError):
            raise ValueError(f"this host does not know the time zone {zone.key[:200]!r}. Update tzdata") from None
    elif zone.name is not None and offset is not None:
        wanted = timezone(offset, zone.name)
    restored = moment.replace(tzinfo=wanted, fold=zone.fold)
    if isinstance(moment, datetime) and offset is not None and restored.utcoffset() != offset:
        return moment.astimezone(wanted)  # The sender has other rules for that zone. The instant is what it meant.
    return restored


def _changed(value: Any, change: Callable[[Moment, str], Moment], path: str) -> Any:
    """With each datetime and time put through `change`. A record that is built already is changed in place."""
    if isinstance(value, Moment):
        return change(value, path)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Unbuilt):
        return value.build({name: _changed(part, change, f"{path}/{name}") for name, part in value.fields.items()})
    kind = type(value)
    if isinstance(value, dict):
        keys = _changed_parts(((f"key {key}", key) for key in value), change, path)
        parts = _changed_parts(value.items(), change, path)
        if keys or parts:
            items = list(zip(keys or value, parts or value.values(), strict=True))
            value.clear()
            for key, part in items:
                value[key] = part
    elif isinstance(value, set | frozenset):
        if members := _changed_parts(((_step_to(member), member) for member in value), change, path):
            return kind(members)
    elif isinstance(value, list | tuple | deque):
        if parts := _changed_parts(enumerate(value), change, path):
            return getattr(kind, "_make", kind)(parts)
    elif (fields := models.fields_of(value)) is not None:
        parts = _changed_parts(fields.items(), change, path)
        for name, part in zip(fields, parts, strict=False):
            if part is not fields[name]:
                force = msgspec.structs.force_setattr if isinstance(value, msgspec.Struct) else object.__setattr__
                force(value, name, part)
    return value


def _fields(value: object) -> dict[str, Any] | None:
    return value.fields if isinstance(value, Unbuilt) else models.fields_of(value)


def _forget_caches(value: Any) -> None:
    """A cached_property that a model's validator has read was worked out from a fixed offset."""
    if (fields := _fields(value)) is not None:
        for name in getattr(value, "__dict__", {}).keys() - fields.keys():
            if models.is_cache(type(value), name):
                del vars(value)[name]
        value = fields
    if isinstance(value, dict | list | tuple | deque | set | frozenset):
        for part in value.values() if isinstance(value, dict) else value:
            _forget_caches(part)


def _step_to(member: object) -> str:
    """A set has no order, and this text is the same whether or not the zones in a member have been restored."""
    if isinstance(member, tuple):
        return ",".join(map(_step_to, member))
    fields = _fields(member)
    return str(member) if fields is None else _step_to(tuple(fields.values()))


def _changed_parts(
    parts: Iterable[tuple[object, Any]], change: Callable[[Moment, str], Moment], path: str
) -> list[Any]:
    """Empty if none has been replaced."""
    pairs = [(part, _changed(part, change, f"{path}/{step}")) for step, part in parts]
    return [new for _, new in pairs] if any(old is not new for old, new in pairs) else []


def found_in(value: object, kind: type | tuple[type, ...] = (datetime, time)) -> dict[str, Zone]:
    """By the path to each, which a field that a deploy adds does not change."""
    found = {}

    def note(moment: Moment, path: str) -> Moment:
        if isinstance(moment, kind) and (zone := zone_of(moment)) and zone != _NOTHING:
            found[path] = zone
        return moment

    _changed(value, note, "")
    return found


def restored(value: Any, zones: dict[str, Zone]) -> Any:
    """For a value that has just been decoded, since it is changed in place."""

    def restore(moment: Moment, path: str) -> Moment:
        return _in_zone(moment, zones[path]) if path in zones and zones[path] != zone_of(moment) else moment

    _forget_caches(value)
    return _changed(value, restore, "")


def may_be_in(classes: Iterable[type]) -> bool:
    return any(cls in (datetime, time) or models.is_model(cls) or models.is_pydantic_type(cls) for cls in classes)


def attach(zones: dict[str, Zone], text: bytes) -> bytes:
    return msgspec.json.encode(_Zoned(zones, Raw(text)))


def any_in(text: Any) -> bool:
    """False only if this JSON has none."""
    return _FIELD in bytes(text)


def decoding_with_zones(decode: Callable[[Any], Any], decode_unbuilt: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def with_zones(text: Any) -> Any:
        if not any_in(text):
            return decode(text)
        try:
            zoned = _decode_zoned(text)
        except ValueError:  # The app's own data has that word in it.
            return decode(text)
        return restored(decode_unbuilt(zoned.value), zoned.forkfetch_zones)

    return with_zones
