"""A master's settings. Each is a keyword of Master, a flag, and the variable FORKFETCH_<FLAG>."""

import dataclasses
import difflib
import importlib.util
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from forkfetch.api.values import MAX_SECONDS, queue_name
from forkfetch.errors import ConfigError
from forkfetch.protocol.registry import BEATS_PER_TTL
from forkfetch.redis.choices import RedisChoice, checked_namespace
from forkfetch.redis.credentials import Credentials
from forkfetch.redis.credentials import checked as checked_credentials
from forkfetch.system import portable
from forkfetch.system._table import MAX_FETCH

Parser = Callable[[Any], Any]


@dataclass(frozen=True)
class Queues:
    """In strict order, unless there are weights."""

    names: tuple[str, ...]
    weights: tuple[int, ...] | None = None

    def __str__(self) -> str:
        if self.weights is None or len(self.names) == 1:
            return ", ".join(self.names) + (" (strict order)" if len(self.names) > 1 else "")
        return ", ".join(f"{name}={weight}" for name, weight in zip(self.names, self.weights, strict=True))

    def warnings(self, declared: Sequence[str]) -> Iterator[str]:
        """A queue that no job names may be fed through `using`, so it gets a warning only if it looks like a slip."""
        unserved = [name for name in declared if name not in self.names]
        by_lower = {each.lower(): each for each in unserved}
        for name in (name for name in self.names if name not in declared):
            if meant := difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.7):
                yield f"--queues has {name!r}, where the app declares no job. Did you mean {by_lower[meant[0]]!r}?"
            elif len(unserved) == len(declared):
                yield f"--queues has {name!r}, where the app declares no job. Its jobs are on {', '.join(declared)}."


def _count(least: int, most: int = 10**12) -> Parser:
    def parse(value: Any) -> int:
        text = str(value).strip()
        if not (text.isdecimal() and len(text) < 15 and least <= int(text) <= most):
            raise ValueError(f"a whole number, {least} or more" + (f" and at most {most}" if most < 10**12 else ""))
        return int(text)

    return parse


def _seconds(least: float) -> Parser:
    def parse(value: Any) -> float:
        try:
            number = value.total_seconds() if isinstance(value, timedelta) else float(value)
        except (TypeError, ValueError):
            number = -1
        if not least <= number <= MAX_SECONDS:
            raise ValueError(f"a number of seconds, {least:g} or more")
        return number

    return parse


def _choice(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if (chosen := str(value).strip().lower()) not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return chosen

    return parse


def _switch(value: Any) -> bool:
    return bool(_choice("true", "false", "yes", "no", "on", "off", "1", "0")(value) in ("true", "yes", "on", "1"))


def _event_loop(value: Any) -> str:
    if importlib.util.find_spec(module := _choice("asyncio", "uvloop")(value)) is None:
        raise ConfigError(f"--loop {module} needs that package. Install it: pip install {module}.")
    return str(module)


def _text(value: Any) -> str:
    return str(value).strip()


def _queues(value: Any) -> Queues:
    if isinstance(value, Mapping):
        value = [f"{name}={weight}" for name, weight in value.items()]
    try:
        listed = value.split(",") if isinstance(value, str) else value
        items = [str.partition(item, "=") for item in listed if str.strip(item)]
        names = tuple(queue_name(name) for name, _, _ in items)
        weights = tuple(_count(1)(weight) if equals else 1 for _, equals, weight in items)
    except (TypeError, ValueError):
        names = ()
    if not names or len(set(names)) < len(names):
        raise ValueError("different names in order, like a,b, or with weights of 1 or more, like a=3,b=1")
    return Queues(names, weights if any(equals for _, equals, _ in items) else None)


def _host_and_port(value: Any) -> tuple[str, int]:
    host, _, port = str(value).strip().rpartition(":")
    if not (port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536):
        raise ValueError("HOST:PORT, like 127.0.0.1:9394 or 0.0.0.0:9394")
    return host.strip("[]") or "127.0.0.1", int(port)


def _setting(default: Any, parse: Parser, metavar: str, help: str) -> Any:
    metadata = {"parse": parse, "metavar": metavar, "help": help}
    if callable(default):
        return dataclasses.field(default_factory=default, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Settings:
    workers: int = _setting(
        portable.usable_cpus, _count(1, 1024), "N", "Worker processes. Default: the CPUs this process may use."
    )
    threads: int = _setting(1, _count(1, 1000), "N", "Plain jobs that each worker runs at once.")
    coroutines: int = _setting(1, _count(1, 10_000), "N", "Async jobs that each worker runs at once.")
    loop: str = _setting("asyncio", _event_loop, "asyncio|uvloop", "The event loop for async jobs and hooks.")
    queues: Queues | None = _setting(
        None, _queues, "LIST", "a,b in strict order, or a=3,b=1 by weight. Default: the app's queues, evenly."
    )
    burst: bool = _setting(False, _switch, "", "Exit once the queues are empty and nothing is running.")
    reload: bool = _setting(False, _switch, "", "For development: restart whenever a Python file is saved.")
    redis_url: str | None = _setting(
        None, _text, "URL", "Default: the app's, FORKFETCH_REDIS_URL, REDIS_URL, then an embedded server."
    )
    namespace: str | None = _setting(
        None, checked_namespace, "NAME", "What every key starts with. Default: the app's, then FORKFETCH_NAMESPACE."
    )
    credentials: Credentials | str | None = _setting(
        None, checked_credentials, "MODULE:FUNCTION", "Gives (user, password) for each connection. Default: the app's."
    )
    prefetch: int = _setting(256, _count(1, MAX_FETCH), "N", "The most very short jobs to fetch at once.")
    shutdown_timeout: float = _setting(25, _seconds(0), "S", "How long running jobs get to finish after TERM.")
    heartbeat_ttl: float = _setting(20, _seconds(1), "S", "How long a silent master keeps its jobs.")
    max_crashes: int = _setting(3, _count(1), "N", "Bury a job that has killed its worker this often.")
    name: str | None = _setting(None, _text, "NAME", "Take over at once from a dead master of this name.")
    timeout: float | None = _setting(None, _seconds(0.001), "S", "The timeout of jobs that set none.")
    max_jobs: int | None = _setting(None, _count(1), "N", "Replace a worker after this many jobs.")
    max_memory: int | None = _setting(None, _count(1), "MB", "Replace a worker above this RSS, once its jobs end.")
    no_preload: bool = _setting(False, _switch, "", "Import the app in each child, not once in the master.")
    http: tuple[str, int] | None = _setting(None, _host_and_port, "HOST:PORT", "Serve /livez, /readyz and /metrics.")
    log_level: str | None = _setting(
        None,
        _choice("debug", "info", "warning", "error", "critical"),
        "LEVEL",
        "debug logs every job. Default: the level that the app sets, else info.",
    )
    log_format: str = _setting("text", _choice("text", "json"), "text|json", "json is one object a line.")
    reaper: str = _setting(
        "python", _choice("python", "lua", "none"), "python|lua|none", "What clears up after lost jobs."
    )
    reaper_count: int = _setting(1000, _count(1, 100_000), "N", "Entries that the reaper reads in one step.")
    reaper_interval: float = _setting(600, _seconds(0.001), "S", "The pause between the reaper's runs.")
    reaper_timeout: float = _setting(10, _seconds(0.001), "S", "The longest that one run may take.")

    @classmethod
    def read(cls, given: Mapping[str, Any]) -> "Settings":
        """What is given, else the environment, else the default."""
        values = {}
        for field in dataclasses.fields(cls):
            source, value = flag(field.name), given.get(field.name)
            if value is None and field.name not in RedisChoice._fields:  # The app's own rank above the environment.
                source = variable(field.name)
                value = os.environ.get(source)
                if value is not None and not value.strip() and field.name != "queues":  # Its default is every queue.
                    value = None
            if value is not None:
                values[field.name] = _parsed(field, source, value)
        return cls(**values)

    def with_late(self, late: Mapping[str, str], given: Mapping[str, Any]) -> tuple["Settings", list[str]]:
        """With the variables that the app's import has set, as load_dotenv() does. Also says which cannot apply."""
        values, problems = {}, []
        for field in dataclasses.fields(self):
            source = variable(field.name)
            text = late.get(source, "").strip()
            is_set = text or (field.name == "queues" and source in late)
            if is_set and given.get(field.name) is None and field.name not in RedisChoice._fields:
                try:
                    value = _parsed(field, source, text)
                except ConfigError as error:
                    problems.append(f"{error} The app's import set that, and it is ignored.")
                    continue
                if field.name not in ("no_preload", "reload"):
                    values[field.name] = value
                elif value != getattr(self, field.name):
                    problems.append(
                        f"The app's import set {source}, which is too late. Give {flag(field.name)} instead."
                    )
        return dataclasses.replace(self, **values), problems

    @property
    def redis(self) -> RedisChoice:
        return RedisChoice(self.redis_url, self.namespace, self.credentials)

    @property
    def is_concurrent(self) -> bool:
        return self.threads > 1 or self.coroutines > 1

    @property
    def concurrency(self) -> int:
        """How many jobs the master is said to have room for. A kind that is left at 1 is not counted."""
        return self.workers * (sum(count for count in (self.threads, self.coroutines) if count > 1) or 1)

    @property
    def beat(self) -> float:
        return self.heartbeat_ttl / BEATS_PER_TTL

    @property
    def redis_patience(self) -> float:
        """How long the master waits for one reply: short, since it can do nothing else meanwhile."""
        return min(max(self.beat, 1), 2)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def variable(name: str) -> str:
    return f"FORKFETCH_{name.upper()}"


def _parsed(field: "dataclasses.Field[Any]", source: str, value: object) -> Any:
    try:
        return field.metadata["parse"](value)
    except ConfigError:
        raise
    except ValueError as expected:
        raise ConfigError(f"{source} must be {expected}, not {value!r}.") from None


def misspelt_variables() -> Iterator[str]:
    names = [field.name for field in dataclasses.fields(Settings)]
    for given in sorted(os.environ.keys() - set(map(variable, names))):
        prefix, _, name = given.lower().partition("_")
        if prefix == "forkfetch" and (meant := difflib.get_close_matches(name, names, n=1, cutoff=0.8)):
            yield f"{given} is not a setting. Did you mean {variable(meant[0])}?"
