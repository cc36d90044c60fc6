"""All that an app declares: its jobs, its hooks and its settings."""

import importlib
import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from forkfetch.api.definition import Definition
from forkfetch.api.rules import short_hash
from forkfetch.api.schedules import Timing
from forkfetch.arguments.conversions import AppCodecs
from forkfetch.protocol.finish_hooks import FinishHooks
from forkfetch.protocol.payloads import PayloadLimits

Hook = Callable[..., Any]


_all: "weakref.WeakSet[JobRegistry]" = weakref.WeakSet()


@dataclass(eq=False)
class JobRegistry:
    made_at: str = ""  # The file and line that called App().
    codecs: AppCodecs = field(default_factory=AppCodecs)
    jobs: dict[str, Definition] = field(default_factory=dict)
    crons: dict[str, Timing] = field(default_factory=dict)
    middleware: list[Hook] = field(default_factory=list)
    on_enqueue: list[Hook] = field(default_factory=list)
    on_error: list[Hook] = field(default_factory=list)
    on_dead: list[Hook] = field(default_factory=list)
    on_finish: list[Hook] = field(default_factory=list)
    around_on_finish: list[Hook] = field(default_factory=list)  # The app's own middleware does not run there.
    before_fork: list[Hook] = field(default_factory=list)
    on_worker_start: list[Hook] = field(default_factory=list)
    on_worker_stop: list[Hook] = field(default_factory=list)
    payload_limits: PayloadLimits = field(default_factory=PayloadLimits)
    max_dead: int | None = None
    extra_queues: set[str] = field(default_factory=set)  # Served by default, though no job names them.
    include: tuple[str, ...] = ()
    include_setting: str = "App(include=[...])"

    def __post_init__(self) -> None:
        _all.add(self)

    def others(self) -> list["JobRegistry"]:
        """Those of this process's other apps, with any that the same line has made first."""
        return sorted((other for other in _all if other is not self), key=lambda other: other.made_at != self.made_at)

    def describe(self, other: "JobRegistry") -> str:
        """Why a job of `other` is not here."""
        if other.made_at != self.made_at:
            return f"It is declared on the App of {other.made_at}, and this is that of {self.made_at}. Use one App."
        return (
            f"It is declared on a second App, since {self.made_at} has run twice, as when a factory is called again "
            "or a script is also imported. Make the App once, and import that one everywhere."
        )

    def why_unknown(self, name: str) -> str:
        """The likeliest reason that there is no job of this name, and the fix."""
        if other := next((other for other in self.others() if name in other.jobs), None):
            return self.describe(other)
        factory, is_local, _ = name.partition(".<locals>.")
        if is_local:
            return f"It is declared inside {factory[:200]}(), which this worker has not called. Call that at import."
        if (module := name.rpartition(".")[0]) in sys.modules:
            return f"{module} is imported, and declares no such job. Has it been renamed, or is this code older?"
        return f"Import its module from the app's, or list it in {self.include_setting}."

    def limits_version(self) -> str:
        """A hash of the limits that the jobs declare."""
        declared = sorted(
            (name, limit.id, limit.size, repr(callable(rule.key) or rule.key))
            for name, job in self.jobs.items()
            for rule, limit in zip(job.limits, job.limits_without_keys, strict=True)
        )
        return short_hash(repr(declared).encode())

    def finish_hooks(self, job: Definition | None) -> FinishHooks | None:
        """None for a job of another program's, whose workers could not run a hook job."""
        if job is None:
            return None
        return "all" if self.on_finish else "unannounced" if job.announce_ending else None

    def import_included(self) -> None:
        for module in self.include:
            importlib.import_module(module)

    def find(self, name: str) -> Definition | None:
        """In a producer, where the modules of `include` may not have been imported yet."""
        if name not in self.jobs:
            self.import_included()
        return self.jobs.get(name)
