"""One job's function and options."""

import copy
import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import UnsetType

from forkfetch.api.rules import Concurrency, Rate, Unique, check_key
from forkfetch.api.values import Duration, queue_name, seconds, whole_number
from forkfetch.encoding.arguments import Arguments
from forkfetch.encoding.payloads import Payload, PayloadLimits

Backoff = Callable[[int, BaseException], Duration]


class Omitted(enum.Enum):
    OMITTED = enum.auto()


OMITTED: Literal[Omitted.OMITTED] = Omitted.OMITTED


class Definition:
    def __init__(
        self,
        function: Callable[..., Any],
        *,
        name: str,
        queue: str = "default",
        retries: int | None = None,
        backoff: Backoff | None = None,
        timeout: Duration | Omitted | None = OMITTED,
        result_ttl: Duration | None = None,
        unique: Unique | None = None,
        limits: Sequence[Concurrency | Rate] = (),
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"A job's name must be a string that is not empty, not {name!r}.")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError(f"{name} is a generator, so calling it would run nothing. Make it a plain function.")
        if backoff is not None and not callable(backoff):
            raise TypeError(f"backoff must be a function of (attempt, error) that gives seconds, not {backoff!r}.")
        if not isinstance(unique, Unique | None):
            raise TypeError(f"unique must be a Unique(...), not {unique!r}.")
        if not isinstance(limits, Sequence) or not all(isinstance(rule, Concurrency | Rate) for rule in limits):
            raise TypeError(f"limits must be a list of Concurrency(...) and Rate(...), not {limits!r}.")
        self.function = function
        self.is_async = inspect.iscoroutinefunction(function)
        self.async_form: Definition | None = None
        # Like an on_finish hook, for the endings that are neither a success nor told to on_dead.
        self.announce_ending: Callable[..., Any] | None = None
        self.name = name
        self.queue = queue_name(queue)
        self.retries = None if retries is None else whole_number(retries, "retries", least=0)
        self.retry_field: bool | int | UnsetType = True if self.retries is None else self.retries
        self.backoff = backoff
        self.timeout: float | None = None  # Follows --timeout; 0 is unlimited.
        if timeout is not OMITTED:
            self.timeout = 0 if timeout is None else seconds(timeout, "timeout", positive=True)
        self.result_ttl = None if result_ttl is None else seconds(result_ttl, "result_ttl", positive=True)
        self.unique = unique
        self.limits = tuple(limits)
        self.arguments = Arguments(name, function)
        for rule in (unique, *limits):
            if rule is not None:
                check_key(rule.key, self.arguments)

    def add_async_form(self, function: Callable[..., Any]) -> "Definition":
        """For a job that stands for many functions. A payload asks for it in a field, which older workers ignore."""
        form = self.async_form = copy.copy(self)
        form.function, form.is_async, form.async_form = function, True, form
        return form

    def result_ttl_of(self, job: Payload) -> float | None:
        """A payload's own wins, since its producer is waiting on that."""
        ttl = job.get("result_ttl", float)
        return ttl if ttl and 0 < ttl < 1e10 else self.result_ttl

    def encode_result(self, result: object, limits: PayloadLimits) -> bytes:
        text = self.arguments.result.encode(result, "Its result")
        if breach := limits.breach(text):
            raise ValueError(f"Its result cannot be stored: {breach}.")
        return text
