"""A job's arguments, between its signature and a payload's `args` and `kwargs`."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import Parameter
from typing import Any, Optional, ParamSpecArgs, ParamSpecKwargs

import msgspec
from msgspec import Raw

from forkfetch.arguments import annotations, signatures, zones
from forkfetch.arguments.codecs import Codec, LooseCodec
from forkfetch.arguments.conversions import AppCodecs
from forkfetch.arguments.converter import encode

Call = tuple[tuple[Any, ...], dict[str, Any]]

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)

_LONGEST_NUMBER = 4300  # In characters. The decoder refuses a longer one.

_split_args = msgspec.json.Decoder(list[Raw]).decode
_split_kwargs = msgspec.json.Decoder(dict[str, Raw]).decode


def fits(signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def with_defaults(bound: inspect.BoundArguments) -> dict[str, Any]:
    bound.apply_defaults()
    return bound.arguments


def _the_long_way(_: Raw) -> tuple[Any, ...]:
    raise ValueError("each needs its own codec")


class Arguments:
    """Annotations are resolved at first use, when the names that they mention are most likely defined."""

    def __init__(
        self,
        job_name: str,
        function: Callable[..., Any],
        own_codecs: AppCodecs | None = None,
        signature: inspect.Signature | None = None,
    ) -> None:
        self.job_name = job_name
        *outer, self._annotated = signatures.layers(function)
        self._is_decorated = any(map(signatures.is_wrapper, outer))
        self.guard: Callable[[Sequence[Any], dict[str, Any]], None] | None = None  # It may refuse a call that fits.
        self.own_codecs = own_codecs or AppCodecs()
        self.signature = self.accepted = signature or signatures.signature(function)
        self.parameters = list(self.signature.parameters.values())
        self.positional = [parameter.name for parameter in self.parameters if parameter.kind in _POSITIONAL]
        self.key_names = set(self.signature.parameters)
        self.shifted_keys: set[str] = set()  # Those that may not be at their own positions.
        counts = range(len(self.positional) + 1)
        self.counts_that_fit = {count for count in counts if fits(self.signature, range(count), {})}

    def forget_codecs(self) -> None:
        """After the app has declared another."""
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                del vars(self)[name]

    @cached_property
    def codecs(self) -> dict[str, Codec]:
        return {parameter.name: self._codec(parameter) for parameter in self.parameters}

    def _codec(self, parameter: Parameter) -> Codec:
        annotation = annotations.resolve(self._annotated, parameter.annotation)
        says_nothing = annotation is Any or isinstance(annotation, ParamSpecArgs | ParamSpecKwargs)
        if says_nothing and parameter.kind in VARIADIC:
            annotation = annotations.Unusable(
                f"Give {parameter.name!r} a type or, if that is a decorator's, put functools.wraps on its wrapper"
            )
        if annotation is Any:
            return self._unannotated
        is_optional = parameter.default is None and not isinstance(annotation, annotations.Unusable)
        return Codec(Optional[annotation] if is_optional else annotation, self.own_codecs)  # noqa: UP045

    @cached_property
    def _unannotated(self) -> Codec:
        return Codec(Any, self.own_codecs)

    @cached_property
    def result(self) -> Codec | LooseCodec:
        codec = Codec(annotations.resolve(self._annotated, self.signature.return_annotation), self.own_codecs)
        return LooseCodec(codec, {}) if self._is_decorated else codec

    @cached_property
    def _trusted(self) -> list[frozenset[object]]:
        return [self.codecs[name].trusted for name in self.positional]

    @cached_property
    def decode_positional(self) -> Callable[[Raw], tuple[Any, ...]]:
        """Decodes `args` at once. Raises ValueError if that is wrong, or is more than the positional parameters."""
        return self._positional_decoder()

    def _positional_decoder(self) -> Callable[[Raw], tuple[Any, ...]]:
        at_once = self._native_decoder()
        if not any(self.codecs[name].may_have_zones for name in self.positional):
            return at_once
        return lambda args: _the_long_way(args) if zones.any_in(args) else at_once(args)

    def _native_decoder(self) -> Callable[[Raw], tuple[Any, ...]]:
        if not all(self.codecs[name].is_native for name in self.positional):
            return _the_long_way
        types = tuple(self.codecs[name].annotation for name in self.positional)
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
        return next((self.codecs[each.name] for each in self.parameters if each.kind is kind), self._unannotated)

    def _at(self, position: int) -> tuple[str, Codec]:
        if position < len(self.positional):
            return f"Argument {self.positional[position]!r} of {self.job_name}", self.codecs[self.positional[position]]
        return f"Argument {position + 1} of {self.job_name}", self._variadic(Parameter.VAR_POSITIONAL)

    def _named(self, name: str) -> tuple[str, Codec]:
        parameter = self.signature.parameters.get(name)
        known = parameter is not None and parameter.kind in _NAMED
        codec = self.codecs[name] if known else self._variadic(Parameter.VAR_KEYWORD)
        return f"Argument {name!r} of {self.job_name}", codec

    def check(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        """Raises TypeError if the direct call would."""
        try:
            return self.accepted.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"The arguments do not fit {self.job_name}{self.accepted}: {error}.") from None

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        """By the names that keys use."""
        return self.check(args, kwargs)

    def value_of(self, name: str, call: Call) -> object:
        if name in self.positional[: len(call[0])]:  # The usual case, for which binding would take longer than a job.
            return call[0][self.positional.index(name)]
        return with_defaults(self.bind(*call))[name]

    def values_of(self, names: Sequence[str], call: Call) -> list[object]:
        given = with_defaults(self.bind(*call))
        return [given[name] for name in names]

    def encode(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Raw, Raw | None]:
        if self.guard is not None:
            self.guard(args, kwargs)
        if kwargs or len(args) not in self.counts_that_fit:
            self.check(args, kwargs)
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
        part = self._encode_one
        positional = [part(*self._at(position), value) for position, value in enumerate(args)]
        named = {name: part(*self._named(name), value) for name, value in kwargs.items()}
        return Raw(encode(positional)), Raw(encode(named)) if named else None

    def _encode_one(self, what: str, codec: Codec, value: object) -> Raw:
        return Raw(codec.encode(value, what))

    def decode(self, args: Raw, kwargs: Raw | None) -> Call:
        return self.decode_parts(args, _split_kwargs(kwargs) if kwargs else {})

    def decode_parts(self, args: Raw, named: dict[str, Raw]) -> Call:
        part = self._decode_one
        return (
            tuple([part(*self._at(position), text) for position, text in enumerate(_split_args(args))]),
            {name: part(*self._named(name), text) for name, text in named.items()},
        )

    def _decode_one(self, what: str, codec: Codec, text: Raw) -> Any:
        try:
            return codec.decode(text)
        except ValueError as error:
            raise TypeError(f"{what} does not match its annotation: {error}") from None
