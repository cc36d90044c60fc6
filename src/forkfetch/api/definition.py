"""What an app declares: its jobs, their options, and its hooks."""

import enum
import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from forkfetch.api.rules import Concurrency, Rate, Unique, check_key, short_hash
from forkfetch.api.schedules import Crontab
from forkfetch.api.values import Duration, queue_name, seconds, whole_number
from forkfetch.encoding.arguments import Arguments
from forkfetch.encoding.payloads import PayloadLimits

Backoff = Callable[[int, BaseException], Duration]
Hook = Callable[..., Any]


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
        self.name = name
        self.queue = queue_name(queue)
        self.retries = None if retries is None else whole_number(retries, "retries", least=0)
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

    @property
    def needs_only_a_call(self) -> bool:
        return not (inspect.iscoroutinefunction(self.function) or self.result_ttl or self.unique or self.limits)


@dataclass
class JobRegistry:
    jobs: dict[str, Definition] = field(default_factory=dict)
    crons: dict[str, Crontab] = field(default_factory=dict)
    middleware: list[Hook] = field(default_factory=list)
    on_enqueue: list[Hook] = field(default_factory=list)
    on_error: list[Hook] = field(default_factory=list)
    on_dead: list[Hook] = field(default_factory=list)
    before_fork: list[Hook] = field(default_factory=list)
    on_worker_start: list[Hook] = field(default_factory=list)
    on_worker_stop: list[Hook] = field(default_factory=list)
    payload_limits: PayloadLimits = field(default_factory=PayloadLimits)
    max_dead: int = 10_000
    extra_queues: set[str] = field(default_factory=set)  # Served by default, though no job names them.
    include: tuple[str, ...] = ()

    def limits_version(self) -> str:
        """A digest of the limits that the jobs declare."""
        declared = [
            (name, rule.limit, getattr(rule, "per", None), rule.name, callable(rule.key) or rule.key)
            for name, job in sorted(self.jobs.items())
            for rule in job.limits
        ]
        return short_hash(repr(declared).encode())

    def import_included(self) -> None:
        for module in self.include:
            importlib.import_module(module)

    def find(self, name: str) -> Definition | None:
        """In a producer, where the modules of `include` may not have been imported yet."""
        if name not in self.jobs:
            self.import_included()
        return self.jobs.get(name)
