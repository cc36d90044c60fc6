"""Unique, Debounce, Concurrency and Rate: what may run together, and the keys by which jobs count as alike."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from hashlib import blake2b
from typing import Any, ClassVar, get_args

from forkfetch.api.values import Duration, seconds, whole_number
from forkfetch.arguments.arguments import Arguments, Call
from forkfetch.arguments.codecs import PLAIN
from forkfetch.arguments.comparing import same
from forkfetch.arguments.conversions import AppCodecs
from forkfetch.arguments.converter import encode
from forkfetch.protocol.header import Limit
from forkfetch.protocol.payloads import Lock, LockType, OnConflict

Key = str | tuple[str, ...] | Callable[..., object] | None

LONGEST_READABLE_KEY = 64  # In a limit's id, a longer key is hashed.


def _choose(rule: object, field: str, choices: Any) -> None:
    given = getattr(rule, field)
    chosen = str(given).strip().lower()
    if chosen not in get_args(choices):
        raise ValueError(f"Unique's {field} must be one of {', '.join(get_args(choices))}, not {given!r}.")
    object.__setattr__(rule, field, chosen)


def _check_name(name: object) -> None:
    if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise ValueError(f"The name that jobs share must be printable text that is not empty, not {name!r}.")


@dataclass(frozen=True)
class Unique:
    """Keep out a job while another with the same key (by default, all its arguments) holds the lock."""

    type: LockType = "until_executed"
    _: KW_ONLY
    key: Key = None
    on_conflict: OnConflict = "log"
    ttl: Duration | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        _choose(self, "type", LockType)
        _choose(self, "on_conflict", OnConflict)
        if self.ttl is not None:
            seconds(self.ttl, "Unique's ttl", positive=True)
        elif self.type == "until_expired":
            raise ValueError('Unique("until_expired") would never end. Give it a ttl.')


@dataclass(frozen=True)
class Debounce:
    """A key's last call runs, `wait` after it is made and at most `max_wait` after the first."""

    wait: Duration
    _: KW_ONLY
    key: Key = None
    max_wait: Duration | None = None
    name: str | None = None

    # It is this lock, with a replacement that cannot fail (lua/features/enqueueing.lua).
    type: ClassVar[LockType] = "until_and_while_executing"
    on_conflict: ClassVar[OnConflict] = "replace"

    def __post_init__(self) -> None:
        _check_name(self.name)
        wait = seconds(self.wait, "Debounce's wait", positive=True)
        if self.max_wait is not None and seconds(self.max_wait, "Debounce's max_wait") < wait:
            raise ValueError(f"Debounce's max_wait must be at least its wait, {wait:g} s, not {self.max_wait!r}.")


@dataclass(frozen=True)
class Concurrency:
    """At most `limit` jobs with the same key run at once, across all hosts."""

    limit: int
    _: KW_ONLY
    key: Key = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        whole_number(self.limit, "Concurrency's limit", least=1)


@dataclass(frozen=True)
class Rate:
    """At most `limit` jobs with the same key start in any `per` seconds, across all hosts."""

    limit: int
    _: KW_ONLY
    per: Duration
    key: Key = None
    name: str | None = None

    def __post_init__(self) -> None:
        _check_name(self.name)
        whole_number(self.limit, "Rate's limit", least=1)
        seconds(self.per, "Rate's per", positive=True)


def names_in(key: Key) -> tuple[str, ...]:
    return (key,) if isinstance(key, str) else key if isinstance(key, tuple) else ()


def check_key(key: Key, arguments: Arguments, what: str = "key") -> None:
    if key is None or callable(key):
        return
    if not isinstance(key, str | tuple):
        raise TypeError(f"{what} must be a parameter's name, a tuple of names or a function, not {key!r}.")
    for name in names_in(key):
        if name not in arguments.key_names:
            raise ValueError(f"{what} {name!r} is not a parameter of {arguments.job_name}{arguments.signature}.")


def _key_value(key: Key, arguments: Arguments, call: Call) -> object:
    """The same however the call was spelled. No key means all the arguments."""
    if isinstance(key, str):
        return arguments.value_of(key, call)
    if isinstance(key, tuple):
        return arguments.values_of(key, call)
    bound = arguments.bind(*call)
    if key is None:
        defaults = bound.signature.parameters
        return {name: given for name, given in bound.arguments.items() if not same(defaults[name].default, given)}
    bound.apply_defaults()
    return key(*bound.args, **bound.kwargs)


def _key_text(key: Key, arguments: Arguments, call: Call) -> bytes:
    value = _key_value(key, arguments, call)
    try:
        return arguments.own_codecs.key_text(value)
    except TypeError as error:
        raise TypeError(f"The key of {arguments.job_name} must be made of JSON values: {error}.") from None


def short_hash(text: bytes) -> str:
    return blake2b(text, digest_size=16).hexdigest()


def fair_key_text(value: object, what: str, codecs: AppCodecs) -> str:
    """A string as it is and anything else as its JSON, so that 7 and "7" are one key. None is no key."""
    if type(value) is str:
        return value
    try:
        text = codecs.key_text(value)
    except TypeError as error:
        raise TypeError(f"{what} must be made of JSON values: {error}.") from None
    return "" if value is None else PLAIN.decode(text) if text.startswith(b'"') else text.decode()


def fair_key_for(key: Key, arguments: Arguments, call: Call) -> str:
    what = f"The fair_by key of {arguments.job_name}"
    return fair_key_text(_key_value(key, arguments, call), what, arguments.own_codecs)


def _if_given(duration: Duration | None) -> float | None:
    return None if duration is None else seconds(duration, "A duration")


def lock_digest(unique: Unique | Debounce, arguments: Arguments, call: Call) -> str:
    return short_hash(encode(unique.name or arguments.job_name) + _key_text(unique.key, arguments, call))


def lock_for(unique: Unique | Debounce, arguments: Arguments, call: Call) -> Lock:
    digest = lock_digest(unique, arguments, call)
    if isinstance(unique, Debounce):
        return Lock(digest, unique.type, unique.on_conflict, None, _if_given(unique.wait), _if_given(unique.max_wait))
    return Lock(digest, unique.type, unique.on_conflict, _if_given(unique.ttl))


def limit_with_key(limit: Limit, key: Key, arguments: Arguments, call: Call) -> Limit:
    text = _key_text(key, arguments, call)
    # A waiter's payload names its limit, and Sidekiq's pages show that field unescaped.
    is_readable = len(text) <= LONGEST_READABLE_KEY and b"<" not in text
    return Limit(f"{limit.id} {text.decode() if is_readable else short_hash(text)}", limit.size, limit.per)
