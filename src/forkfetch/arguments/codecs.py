"""One value's trip through JSON, by its annotation. What would not arrive as it left is refused."""

import contextlib
from collections.abc import Mapping
from typing import Any

from msgspec import Raw

from forkfetch.arguments import labels, models, refusals, zones
from forkfetch.arguments.annotations import Unusable
from forkfetch.arguments.comparing import SCALARS, Comparison, same
from forkfetch.arguments.conversions import AppCodecs
from forkfetch.arguments.converter import converter_for, encode


class Codec:
    """`is_native` says that msgspec can decode its annotation unaided. Values of the `trusted` types need no trial."""

    def __init__(self, annotation: Any, own: AppCodecs) -> None:
        self._own, self.unusable = own, annotation if isinstance(annotation, Unusable) else None
        converter, error = converter_for(Any if self.unusable else annotation, own)
        if error is not None:
            self.unusable = refusals.unusable(annotation, error)
        self.annotation, self._write, self.decode = converter.annotation, converter.write, converter.decode
        self.may_have_zones = zones.may_be_in(converter.classes)
        self._defers = self.may_have_zones and converter.runs_constructors()
        self._zoned = converter_for(annotation, own, defers=True)[0] if self._defers else converter
        if self.may_have_zones:
            self.decode = zones.decoding_with_zones(converter.decode, self._zoned.decode)
        self._converter = converter
        self.is_native = not converter.converted
        self.trusted = SCALARS if self.annotation is Any else frozenset(kind for kind in SCALARS if kind is annotation)
        writers = {cls: each.write for cls, each in converter.converted.items() if cls in own.by_class}
        self._comparison = Comparison(self.annotation, writers)

    def encode(self, value: object, what: str) -> bytes:
        """Raises TypeError, naming `what`, unless the value would arrive as it is."""
        try:
            if not (self._defers and zones.found_in(value)):  # A constructor may refuse a fixed offset.
                text = self._write(value)
                arrived = self.decode(text)
                if same(value, arrived):
                    return text
            if self.may_have_zones and (found := zones.found_in(value)):
                text = zones.attach(found, self._zoned.write(value))
                arrived = self.decode(text)
            if (cause := self._comparison.first_change(value, arrived)) is None:
                return text
        except Exception as error:  # The app's own code may raise anything.
            why = refusals.of_error(error, value, self._converter, self.unusable, self._own)
            if isinstance(error, models.NotReadBack):
                with contextlib.suppress(RecursionError):  # It contains itself.
                    why += refusals.OF_VALIDATORS if zones.found_in(value) else ""
            raise TypeError(f"{what} ({type(value).__name__}) cannot be sent: {why}.") from None
        why = refusals.of_change(cause, self.unusable, self._own)
        why += refusals.OF_VALIDATORS if cause.owner is not None and zones.found_in(value) else ""
        raise TypeError(f"{what} ({type(value).__name__}) cannot be sent: {why}.")


PLAIN = Codec(Unusable("Use JSON values"), AppCodecs())


class LooseCodec:
    """For a value that a decorator stands in front of, so that its annotation may be about another value."""

    def __init__(self, first: Codec, others: Mapping[str, Codec]) -> None:
        self._first, self._by_label = first, {"as JSON": PLAIN, **others}

    def encode(self, value: object, what: str, *, prefers_json: bool = False) -> bytes:
        """`prefers_json` keeps the annotation from changing a JSON value at all, as by making an int a float."""
        refusal = None
        preferred = [("as JSON", PLAIN)] if prefers_json else []
        for label, codec in (*preferred, ("", self._first), *self._by_label.items()):
            try:
                text = codec.encode(value, what)
            except TypeError as error:
                refusal = refusal if label else error
                continue
            is_clear = not label or (codec is PLAIN and self._is_read_as_json(text))
            return text if is_clear else encode(labels.attach(label, Raw(text)))
        raise refusal or TypeError(what)

    def _is_read_as_json(self, text: bytes) -> bool:
        plain, read = PLAIN.decode(text), self.decode(text)
        return same(plain, read) and same(read, plain)

    def decode(self, text: Any) -> Any:
        data: Any = PLAIN.decode(text) if labels.any_in(text) else None
        if codec := self._by_label.get(labels.name_in(data) or ""):
            return codec.decode(encode(data["value"]))
        try:
            return self._first.decode(text)
        except Exception:  # A codec may raise anything at a value that is not its own.
            return PLAIN.decode(text)
