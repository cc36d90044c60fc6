"""Writing and reading the values of one annotation: msgspec's work, and ours for the parts that it does not know."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any, get_args

import msgspec
from msgspec import Raw

from forkfetch.arguments import annotations, conversions, labels, zones
from forkfetch.arguments.conversions import CONTAINERS, JSON_TYPES, AppCodecs, Conversion

encode = msgspec.json.Encoder(enc_hook=conversions.as_scalar).encode
_decode_plain = msgspec.json.Decoder().decode


class _StandIn(type):
    """A class of this kind has msgspec hand a part of a value to its `read`, and take whatever that gives."""

    read: Callable[[Any], Any]

    def __instancecheck__(cls, _: object) -> bool:
        return True


def _stand_in(read: Callable[[Any], Any]) -> type:
    return _StandIn("StandIn", (), {"read": staticmethod(read)})


class Native:
    """For an annotation that msgspec is left alone with."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.classes: dict[type, Any] = {}
        self.converted: dict[type, Conversion] = {}
        self.write: Callable[[object], bytes] = encode
        self.decode: Callable[[Any], Any] = msgspec.json.Decoder(annotation).decode

    def runs_constructors(self) -> bool:
        """Whether reading runs code of a record's own. msgspec calls no __init__, but `conversions.build` does."""
        return any(
            cls in self.converted
            or hasattr(cls, "__post_init__")
            or hasattr(cls, "__attrs_post_init__")
            or any(field.validator for field in getattr(cls, "__attrs_attrs__", ()))
            for cls in filter(annotations.field_names, self.classes)
        )


class Converter(Native):
    def __init__(self, annotation: Any, own: AppCodecs, *, defers: bool = False) -> None:
        """Raises if the annotation cannot be used. If it `defers`, the records that it reads are zones.Unbuilt."""
        super().__init__(Any)
        self.annotation, self._own, self._defers = annotation, own, defers
        self._inner: dict[str, Native] = {}
        self.classes = classes = annotations.mentioned(annotation, own.by_class)
        found = {cls: self._own.by_class.get(cls) or conversions.built_in(cls) for cls in classes}
        self.converted = {cls: conversion for cls, conversion in found.items() if conversion is not None}
        records = {cls: part for cls, part in classes.items() if not found[cls] and annotations.field_names(cls)}
        # msgspec leaves out the private fields of attrs, and would not ask about an override inside a record.
        is_private = any(field.name.startswith("_") for cls in records for field in getattr(cls, "__attrs_attrs__", ()))
        if defers or is_private or any(conversion.overrides for conversion in self.converted.values()):
            self.converted |= {cls: self._by_fields(cls, part) for cls, part in records.items()}
        try:
            self._convert_by_annotation()
        except TypeError:  # Such as a union whose members JSON cannot tell apart.
            for cls in itertools.filterfalse(annotations.is_typed_dict, records):
                self.converted[cls] = self._by_fields(cls, records[cls])
            if not self.converted:
                raise
            self._convert_by_labels()

    def _convert_by_annotation(self) -> None:
        if not self.converted:
            self.decode = msgspec.json.Decoder(self.annotation).decode
            return
        self.decode = self._decoder(annotations.replaced(self.annotation, self._override, self._override))
        self.write = write = msgspec.json.Encoder(enc_hook=self._write_foreign).encode
        if any(conversion.overrides for conversion in self.converted.values()):
            self.write = lambda value: write(conversions.walked(value, self._write_one, self._write_one))

    def _convert_by_labels(self) -> None:
        """A JSON value has no label, and is read as it would be if there were no labels."""
        classes = self.classes
        chosen = self.converted.keys() | {cls for cls in classes if self._is_scalar(cls)}
        counts = Counter(cls.__qualname__ for cls in chosen)
        names = {
            cls: ("" if counts[cls.__qualname__] == 1 else f"{cls.__module__}.") + cls.__qualname__ for cls in chosen
        }
        by_name = {name: cls for cls, name in names.items()}

        def label(value: object) -> object:
            is_json = type(value) in JSON_TYPES
            cls = None if is_json else conversions.nearest(value, names)
            if cls is None:
                return value
            return labels.attach(names[cls], self._write_one(value) if cls in self.converted else Raw(encode(value)))

        def restore(data: Any) -> Any:
            if (name := labels.name_in(data)) is not None:
                if name not in by_name:
                    raise ValueError(f"it is a {name[:200]}, which the annotation does not name")
                cls = by_name[name]
                is_converted = cls in self.converted
                return self._read(classes[cls], data["value"]) if is_converted else self._reread(cls, data["value"])
            if isinstance(data, dict):
                return {key: restore(part) for key, part in data.items()}
            return list(map(restore, data)) if isinstance(data, list) else data

        def by_label(part: Any) -> type | None:
            cls = annotations.class_of(part)
            is_typed = cls is not None and cls not in names and not annotations.is_typed_dict(cls)
            return None if part is ... or (is_typed and not conversions.is_foreign(cls)) else _stand_in(restore)  # type: ignore[arg-type]

        typed = self._decoder(annotations.replaced(self.annotation, by_label, self._override))
        write = msgspec.json.Encoder(enc_hook=self._write_foreign).encode
        self.write = lambda value: write(conversions.walked(value, label, self._write_one))
        unlabelled = _decode_plain
        with contextlib.suppress(TypeError):  # It may be only our own stand-ins that msgspec cannot tell apart.
            unlabelled = self._decoder(self.annotation)
        self.decode = lambda text: typed(text) if labels.any_in(text) else unlabelled(text)

    @staticmethod
    def _is_scalar(cls: type) -> bool:
        """Such as a UUID, a date or an enum."""
        is_container = cls in CONTAINERS or cls.__module__ == "collections.abc" or annotations.is_typed_dict(cls)
        return not (cls in JSON_TYPES or is_container or conversions.is_foreign(cls))

    def _decoder(self, annotation: Any) -> Callable[[Any], Any]:
        return msgspec.json.Decoder(annotation, dec_hook=self._read).decode

    def _override(self, part: Any) -> type | None:
        cls = annotations.class_of(part)
        if cls in self.converted:
            return _stand_in(functools.partial(self._read, part)) if self.converted[cls].overrides else None
        if cls and conversions.is_foreign(cls) and annotations.mentioned(part).keys() & self.converted.keys():
            raise TypeError(f"msgspec does not look inside {cls.__name__}")  # Such as an Iterable.
        return None

    def _by_fields(self, cls: type, annotation: Any) -> Conversion:
        def write(record: object) -> object:
            fields = annotations.field_types(annotation).items()
            texts = {name: Raw(self._part(hint).write(getattr(record, name))) for name, hint in fields}
            return list(texts.values()) if issubclass(cls, tuple) else texts

        build = functools.partial(conversions.build, cls)
        waits = self._defers and not issubclass(cls, tuple | dict)
        return Conversion(write, functools.partial(zones.Unbuilt, build) if waits else build, overrides=True)

    def _write_one(self, value: object) -> object:
        conversion = self.converted.get(conversions.nearest(value, self.classes) or object)
        return value if conversion is None else conversion.write(value)

    def _write_foreign(self, value: object) -> object:
        return conversions.as_scalar(value) if (written := self._write_one(value)) is value else written

    def _read(self, annotation: Any, data: Any) -> Any:
        if isinstance(annotation, _StandIn):
            return annotation.read(data)
        if (cls := annotations.class_of(annotation)) not in self.converted:
            return data  # msgspec then refuses it, unless it is an instance.
        assert cls is not None
        if cls not in self._own.by_class:
            data = self._with_parts_read(annotation, cls, data)
        return self.converted[cls].read(data)

    def _with_parts_read(self, annotation: Any, cls: type, data: Any) -> Any:
        if fields := annotations.field_types(annotation):
            given = dict(zip(fields, data, strict=False)) if issubclass(cls, tuple) else self._reread(dict, data)
            return {name: self._reread(fields[name], part) for name, part in given.items() if name in fields}
        if not issubclass(cls, CONTAINERS):
            return data
        first, second = (*get_args(annotation), Any, Any)[:2]
        return self._reread(dict[first, second] if issubclass(cls, Mapping) else list[first], data)  # type: ignore[valid-type]

    def _reread(self, annotation: Any, data: object) -> Any:
        return self._part(annotation).decode(encode(data))

    def _part(self, annotation: Any) -> Native:
        """Made when it is needed, since a record may contain itself."""
        if (name := repr(annotation)) not in self._inner:
            self._inner[name] = converter_for(annotation, self._own, defers=self._defers)[0]
        return self._inner[name]


def converter_for(annotation: Any, own: AppCodecs, *, defers: bool = False) -> tuple[Native, Exception | None]:
    """If the annotation cannot be used, one for plain JSON, and the reason."""
    try:
        return Converter(annotation, own, defers=defers), None
    except Exception as error:
        try:  # msgspec may need less of it than we do.
            return Native(annotation), None
        except Exception:
            return Native(Any), error
