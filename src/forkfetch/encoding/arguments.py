"""A job's arguments, between its signature and a payload's `args` and `kwargs`."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import Parameter
from typing import Any, Optional

import msgspec
from msgspec import Raw

from forkfetch.encoding.codecs import PLAIN, Codec, encode, resolve_annotation

Call = tuple[tuple[Any, ...], dict[str, Any]]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)

_LONGEST_NUMBER = 4300  # In characters. The decoder refuses a longer one.

_split_args = msgspec.json.Decoder(list[Raw]).decode
_split_kwargs = msgspec.json.Decoder(dict[str, Raw]).decode


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # Where annotations are evaluated here, and may name what is not defined.
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


class Arguments:
    """Annotations are resolved at first use, when the names that they mention are most likely defined."""

    def __init__(self, job_name: str, function: Callable[..., Any]) -> None:
        self.job_name = job_name
        self.function = function
        self.signature = _signature(function)
        self.parameters = list(self.signature.parameters.values())
        self.positional = [parameter.name for parameter in self.parameters if parameter.kind in _POSITIONAL]
        self.counts_that_fit = {count for count in range(len(self.positional) + 1) if self._fits(count)}

    def _fits(self, count: int) -> bool:
        try:
            self.signature.bind(*range(count))
        except TypeError:
            return False
        return True

    @cached_property
    def codecs(self) -> dict[str, Codec]:
        return {parameter.name: self._codec(parameter) for parameter in self.parameters}

    def _codec(self, parameter: Parameter) -> Codec:
        annotation = resolve_annotation(self.function, parameter.annotation)
        if annotation is Any:
            return PLAIN
        return Codec(Optional[annotation] if parameter.default is None else annotation)  # noqa: UP045

    @cached_property
    def result(self) -> Codec:
        return Codec(resolve_annotation(self.function, self.signature.return_annotation))

    @cached_property
    def _trusted(self) -> list[frozenset[object]]:
        return [self.codecs[name].trusted for name in self.positional]

    @cached_property
    def decode_positional(self) -> Callable[[Raw], tuple[Any, ...]]:
        """Decodes `args` at once. Raises ValueError if that is wrong, or is more than the positional parameters."""
        types = tuple(self.codecs[name].type for name in self.positional)
        counts = {len(types), *self.counts_that_fit}
        decoders: dict[int, Callable[[Raw], tuple[Any, ...]]]
        decoders = {count: msgspec.json.Decoder(tuple[types[:count]]).decode for count in counts}  # type: ignore[misc]
        if len(decoders) == 1 and Parameter.VAR_POSITIONAL not in (each.kind for each in self.parameters):
            return decoders[len(types)]

        def decode(args: Raw) -> tuple[Any, ...]:
            # Counted first, since decoding an argument can run the app's code, which should not run twice.
            if (decoder := decoders.get(len(_split_args(args)))) is None:
                raise ValueError("another number of arguments")
            return decoder(args)

        return decode

    def _variadic(self, kind: object) -> Codec:
        return next((self.codecs[each.name] for each in self.parameters if each.kind is kind), PLAIN)

    def _at(self, position: int) -> tuple[str, Codec]:
        if position < len(self.positional):
            return f"Argument {self.positional[position]!r} of {self.job_name}", self.codecs[self.positional[position]]
        return f"Argument {position + 1} of {self.job_name}", self._variadic(Parameter.VAR_POSITIONAL)

    def _named(self, name: str) -> tuple[str, Codec]:
        parameter = self.signature.parameters.get(name)
        known = parameter is not None and parameter.kind in _NAMED
        codec = self.codecs[name] if known else self._variadic(Parameter.VAR_KEYWORD)
        return f"Argument {name!r} of {self.job_name}", codec

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            return self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"The arguments do not fit {self.job_name}{self.signature}: {error}.") from None

    def encode(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Raw, Raw | None]:
        if kwargs or len(args) not in self.counts_that_fit:
            self.bind(args, kwargs)
        else:
            for value, trusted in zip(args, self._trusted, strict=False):
                if type(value) not in trusted:
                    break
            else:
                try:
                    text = encode(args)
                    if len(text) <= _LONGEST_NUMBER or int not in map(type, args):
                        return Raw(text), None
                except ValueError:
                    pass  # A lone surrogate or an endless integer, which the long way names.

        def part(what: str, codec: Codec, value: object) -> Raw:
            return Raw(codec.encode(value, what))

        positional = [part(*self._at(position), value) for position, value in enumerate(args)]
        named = {name: part(*self._named(name), value) for name, value in kwargs.items()}
        return Raw(encode(positional)), Raw(encode(named)) if named else None

    def decode(self, args: Raw, kwargs: Raw | None) -> Call:
        return self.decode_parts(args, _split_kwargs(kwargs) if kwargs else {})

    def decode_parts(self, args: Raw, named: dict[str, Raw]) -> Call:
        def part(what: str, codec: Codec, text: Raw) -> Any:
            try:
                return codec.decode(text)
            except ValueError as error:
                raise TypeError(f"{what} does not match its annotation: {error}") from None

        return (
            tuple([part(*self._at(position), text) for position, text in enumerate(_split_args(args))]),
            {name: part(*self._named(name), text) for name, text in named.items()},
        )
