"""The arguments of a job whose decorator may add, remove or convert some, in a way that cannot be read off."""

import inspect
import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from inspect import Parameter, Signature
from typing import Any

from msgspec import Raw

from forkfetch.arguments import annotations, labels, signatures
from forkfetch.arguments.arguments import VARIADIC, Arguments, Call, fits, with_defaults
from forkfetch.arguments.codecs import Codec, LooseCodec
from forkfetch.arguments.conversions import AppCodecs
from forkfetch.arguments.wrappers import Wrapper


def arguments_of(job_name: str, function: Callable[..., Any], own_codecs: AppCodecs | None) -> Arguments:
    signature, accepted = signatures.effective(function)
    if accepted is None:
        return Arguments(job_name, function, own_codecs, signature)
    return LooseArguments(job_name, function, own_codecs, signature, accepted)


def _by_its_names(inner: Signature, outer: Signature) -> Signature:
    """A wrapper that spells out some of the function's parameters, and no others, says where each argument goes."""
    own = outer.parameters.values()
    if any(each.kind is Parameter.VAR_POSITIONAL or each.name not in inner.parameters for each in own):
        return inner
    return inner.replace(parameters=[each.replace(annotation=inner.parameters[each.name].annotation) for each in own])


class LooseArguments(Arguments):
    """It takes any call that the decorator does. A value has the annotation at its place, or else any that fits."""

    def __init__(
        self,
        job_name: str,
        function: Callable[..., Any],
        own_codecs: AppCodecs | None,
        inner: Signature,
        accepted: Signature,
    ) -> None:
        super().__init__(job_name, function, own_codecs, _by_its_names(inner, accepted))
        self.accepted, self._inner = accepted, inner
        self._wrappers_own = {name for name, each in accepted.parameters.items() if each.kind not in VARIADIC}
        self.key_names |= self._wrappers_own
        pairs = itertools.pairwise(signatures.layers(function))
        self._wrappers = [Wrapper(outer, inner) for outer, inner in pairs if signatures.is_wrapper(outer)]
        self._are_moved = any(wrapper.moves_arguments for wrapper in self._wrappers)
        if self._are_moved:
            self.shifted_keys = set(self.positional) - self._wrappers_own
        counts = range(0 if self._are_moved else len(self.positional) + 1)
        self.counts_that_fit = {count for count in counts if fits(accepted, range(count), {})}

    @cached_property
    def _alternatives(self) -> dict[str, Codec]:
        found = {f"as {name}": self._codec(each) for name, each in self._inner.parameters.items()}
        for wrapper in self._wrappers:
            for name, text in wrapper.own_annotations.items():
                codec = Codec(annotations.resolve(wrapper.function, text), self.own_codecs)
                found[f"as the decorator's {name}"] = codec
        return found

    def _encode_one(self, what: str, codec: Codec, value: object) -> Raw:
        return Raw(LooseCodec(codec, self._alternatives).encode(value, what, prefers_json=self._are_moved))

    def _decode_one(self, what: str, codec: Codec, text: Raw) -> Any:
        return LooseCodec(codec, self._alternatives).decode(text)

    @cached_property
    def decode_positional(self) -> Callable[[Raw], tuple[Any, ...]]:
        at_once = self._positional_decoder()

        def decode(args: Raw) -> tuple[Any, ...]:
            if labels.any_in(args):
                raise ValueError("an argument says how it is to be read")
            return at_once(args)

        return decode

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        return self.signature.bind(*args, **kwargs) if fits(self.signature, args, kwargs) else self.check(args, kwargs)

    def value_of(self, name: str, call: Call) -> object:
        """A wrong guess would put the job under another key, so a position counts only if nothing speaks against it."""
        args, kwargs = call
        if name in kwargs:
            return kwargs[name]
        if name in self._wrappers_own:
            return with_defaults(self.check(args, kwargs))[name]
        if not args and (default := self.signature.parameters[name].default) is not Parameter.empty:
            return default
        known = {key: value for key, value in kwargs.items() if key in self.signature.parameters}
        for each in self.parameters:  # The decorator supplies those that are missing.
            if each.kind is Parameter.KEYWORD_ONLY and each.default is Parameter.empty and each.name != name:
                known.setdefault(each.name, None)
        may_be_shifted = fits(self.signature, (None, *args), known)
        if not fits(self.signature, args, known) or (may_be_shifted and not self._match_their_places(args)):
            raise TypeError(
                f"Pass {name!r} to {self.job_name} by keyword. It is a key, and the job's decorator moves arguments."
            )
        return super().value_of(name, (args, known))

    def values_of(self, names: Sequence[str], call: Call) -> list[object]:
        return [self.value_of(name, call) for name in names]

    def _match_their_places(self, args: Sequence[Any]) -> bool:
        try:
            for position, value in enumerate(args):
                self._at(position)[1].encode(value, "")
        except TypeError:
            return False
        return True
