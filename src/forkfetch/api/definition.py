"""One job's function and options."""

import copy
import enum
import functools
import inspect
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, cast

from msgspec import UnsetType

from forkfetch.api import limit_ids, rules, shapes
from forkfetch.api.rules import Concurrency, Debounce, Key, Rate, Unique, check_key
from forkfetch.api.values import Duration, moment, queue_name, seconds, whole_number
from forkfetch.arguments import signatures
from forkfetch.arguments.arguments import Call
from forkfetch.arguments.conversions import AppCodecs
from forkfetch.arguments.loose_arguments import arguments_of
from forkfetch.protocol.enqueue import Expiry
from forkfetch.protocol.header import Limit, limits_text
from forkfetch.protocol.lane_ids import HIGHEST_PRIORITY, LOWEST_PRIORITY
from forkfetch.protocol.payloads import PayloadLimits

Backoff = Callable[[int, BaseException], Duration]
RetryOn = type[BaseException] | Sequence[type[BaseException]]


class Omitted(enum.Enum):
    OMITTED = enum.auto()


OMITTED: Literal[Omitted.OMITTED] = Omitted.OMITTED


def checked_priority(value: int) -> int:
    return whole_number(value, "priority", least=LOWEST_PRIORITY, most=HIGHEST_PRIORITY)


def checked_expiry(value: Duration | datetime) -> Expiry:
    if isinstance(value, datetime):
        return Expiry(at=moment(value, "expires"))
    if not isinstance(value, int | float | timedelta):
        raise TypeError(f"expires must be seconds, a timedelta or a datetime with a time zone, not {value!r}.")
    return Expiry(after=seconds(value, "expires", positive=True))


def _exception_classes(given: RetryOn) -> tuple[type[BaseException], ...]:
    classes = tuple(given) if isinstance(given, tuple | list | set | frozenset) else (given,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise TypeError(f"retry_on must be an exception class or a tuple of them, like (OSError,), not {given!r}.")
    return cast(tuple[type[BaseException], ...], classes)


class Definition:
    def __init__(
        self,
        function: Callable[..., Any],
        codecs: AppCodecs | None = None,
        /,
        *,
        name: str,
        queue: str = "default",
        retries: int | None = None,
        backoff: Backoff | None = None,
        timeout: Duration | Omitted | None = OMITTED,
        result_ttl: Duration | None = None,
        unique: Unique | Debounce | None = None,
        limits: Sequence[Concurrency | Rate] = (),
        retry_on: RetryOn | None = None,
        expires: Duration | datetime | None = None,
        priority: int = 0,
        fair_by: Key = None,
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ValueError(f"A job's name must be a string that is not empty, not {name!r}.")
        if shapes.is_generator(function):
            raise TypeError(f"{name} is a generator, so calling it would run nothing. Make it a plain function.")
        if backoff is not None and not callable(backoff):
            raise TypeError(f"backoff must be a function of (attempt, error) that gives seconds, not {backoff!r}.")
        if not isinstance(unique, Unique | Debounce | None):
            raise TypeError(f"unique must be a Unique(...) or a Debounce(...), not {unique!r}.")
        if not isinstance(limits, Sequence) or not all(isinstance(rule, Concurrency | Rate) for rule in limits):
            raise TypeError(f"limits must be a list of Concurrency(...) and Rate(...), not {limits!r}.")
        self.function = function
        self.is_async = shapes.is_async(function)
        self.codes = {layer.__code__ for layer in signatures.layers(function) if inspect.isfunction(layer)}
        self.body_check = shapes.BodyCheck(function)
        self.async_form: Definition | None = None
        # Like an on_finish hook, for the endings that are neither a success nor told to on_dead.
        self.announce_ending: Callable[..., Any] | None = None
        self.name = name
        self.queue = queue_name(queue)
        self.retries = None if retries is None else whole_number(retries, "retries", least=0)
        self.retry_field: bool | int | UnsetType = True if self.retries is None else self.retries
        self.backoff = backoff
        self.timeout: float | None = None  # None leaves it to --timeout, and 0 is unlimited.
        if timeout is not OMITTED:
            self.timeout = 0 if timeout is None else seconds(timeout, "timeout", positive=True)
        self.result_ttl = None if result_ttl is None else seconds(result_ttl, "result_ttl", positive=True)
        self.unique = unique
        self.limits = tuple(limits)
        self.retry_on = None if retry_on is None else _exception_classes(retry_on)
        self.expiry = None if expires is None else checked_expiry(expires)
        self.priority, self.fair_by = checked_priority(priority), fair_by
        self.has_lane_or_expiry = bool(self.priority or fair_by is not None or self.expiry)
        self.arguments = arguments_of(name, function, codecs)
        if shapes.class_if_method(function, self.arguments):
            self.arguments.guard = functools.partial(shapes.refuse_shifted, function, self.arguments)
        check_key(fair_by, self.arguments, "fair_by")
        for rule in (unique, *limits):
            if rule is not None:
                check_key(rule.key, self.arguments)
        self.excludes_duplicates = unique is not None and "while_executing" in unique.type
        self.limits_without_keys = limit_ids.limits_without_keys(limits, name)
        paired = list(zip(self.limits_without_keys, (rule.key for rule in limits), strict=True))
        self._limits_and_keys = [pair for at, pair in enumerate(paired) if pair not in paired[:at]]
        keys: list[Key] = [rule.key for rule in limits if rule.key is not None]
        if unique is not None and self.excludes_duplicates:
            keys.append(unique.key)
        self.has_limit_key_function = any(map(callable, keys))
        # The limits as a header has them, or None if they depend on the arguments.
        self.fixed_limits_text = None if keys else limits_text(self.limits_for(((), {})))

    def add_async_form(self, function: Callable[..., Any]) -> "Definition":
        """For a job that stands for many functions. A payload asks for the async form by a flag in its header."""
        form = self.async_form = copy.copy(self)
        form.function, form.is_async, form.async_form = function, True, form
        form.codes = {function.__code__}
        return form

    def limits_for(self, call: Call) -> list[Limit]:
        """Key functions run in here. A lock that lasts while the job runs is a limit of one, and comes first."""
        limits = [
            limit if key is None else rules.limit_with_key(limit, key, self.arguments, call)
            for limit, key in self._limits_and_keys
        ]
        if self.unique is not None and self.excludes_duplicates:
            limits.insert(0, Limit(f"unique {rules.lock_digest(self.unique, self.arguments, call)}", 1))
        return limits

    def encode_result(self, result: object, limits: PayloadLimits) -> bytes:
        text = self.arguments.result.encode(result, "Its result")
        if breach := limits.breach(text):
            raise ValueError(f"Its result cannot be stored: {breach}.")
        return text
