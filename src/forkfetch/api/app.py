"""The App: where jobs and hooks are declared."""

import contextlib
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypedDict, TypeVar, cast, overload

from msgspec import UNSET

from forkfetch.api import boot_warnings, counterparts, shapes
from forkfetch.api.batch import Batch, start_batch
from forkfetch.api.calls import Call
from forkfetch.api.context import JobContext, call_enqueue_hooks
from forkfetch.api.definition import Backoff, Definition, RetryOn
from forkfetch.api.handle import Handle
from forkfetch.api.job import Job
from forkfetch.api.registry import JobRegistry
from forkfetch.api.rules import Concurrency, Debounce, Key, Rate, Unique, fair_key_text
from forkfetch.api.schedules import DEFAULT_ZONE, Crontab, Interval, Timing
from forkfetch.api.values import Duration, own_name, whole_number
from forkfetch.arguments import signatures
from forkfetch.arguments.arguments import fits
from forkfetch.errors import ConfigError
from forkfetch.producer.client import Client, Using
from forkfetch.producer.scheduling import set_schedule
from forkfetch.protocol import batches, schedules
from forkfetch.protocol.keys import HOOK_JOB
from forkfetch.protocol.payloads import NESTING_CEILING
from forkfetch.redis.credentials import Credentials

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
Middleware = TypeVar("Middleware", bound=Callable[[JobContext, Callable[[], Any]], object])
EnqueueHook = TypeVar("EnqueueHook", bound=Callable[[JobContext], object])
ErrorHook = TypeVar("ErrorHook", bound=Callable[[JobContext, BaseException], object])
FinishHook = TypeVar("FinishHook", bound=Callable[[JobContext, str], object])
ProcessHook = TypeVar("ProcessHook", bound=Callable[[], object])

_WITH_KEYS = ("unique", "limits", "fair_by")


class Defaults(TypedDict, total=False):
    queue: str
    retries: int | None
    backoff: Backoff | None
    timeout: Duration | None
    result_ttl: Duration | None
    unique: Unique | Debounce | None
    limits: Sequence[Concurrency | Rate]
    retry_on: RetryOn | None
    expires: Duration | datetime | None
    priority: int
    fair_by: Key


class JobOptions(Defaults, total=False):
    name: str


class JobDecorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Job[P, R]: ...


def _default_name(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__qualname__"):
        raise TypeError(f"{function!r} has no name of its own. Give it one with name=...")
    module = function.__module__
    if module == "__main__":  # A worker knows this module by the name that it imports.
        main = sys.modules[module]
        module = main.__spec__.name if main.__spec__ else Path(getattr(main, "__file__", module)).stem
    return f"{module}.{function.__qualname__}"


def _why_named_alike(function: Callable[..., Any], options: JobOptions) -> str:
    factory, is_local, _ = getattr(function, "__qualname__", "").rpartition(".<locals>.")
    if not is_local or "name" in options:
        return "Give one another with @app.job(name=...)"
    return (
        f"{factory}() makes a function of that name each time. Give each its own with @app.job(name=...) or, if that "
        "is a decorator, put functools.wraps on its wrapper"
    )


def _elsewhere(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError("This job's code is in another program.")


@functools.lru_cache(maxsize=1024, typed=True)
def _defined_elsewhere(name: str, result_ttl: Duration | None) -> Definition:
    definition = Definition(_elsewhere, name=name, result_ttl=result_ttl)
    definition.retry_field = UNSET
    return definition


def _checked_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """All but the names in their keys, which only a job's signature can prove wrong."""
    if not isinstance(given, Mapping):
        raise TypeError(f"defaults must be a dict of job options, like {{'retries': 3}}, not {given!r}.")
    defaults = {str(option).strip().lower(): value for option, value in given.items()}
    if unknown := sorted(defaults.keys() - Defaults.__annotations__.keys()):
        raise TypeError(f"defaults has no option {unknown[0]!r}. It has {', '.join(Defaults.__annotations__)}.")
    without_keys = {option: value for option, value in defaults.items() if option not in _WITH_KEYS}
    Definition(_elsewhere, name="defaults", **without_keys)
    with contextlib.suppress(ValueError):
        Definition(_elsewhere, name="defaults", **defaults)
    return defaults


def _synchronous(hook: object, kind: str) -> None:
    if inspect.iscoroutinefunction(hook):
        raise TypeError(f"@app.{kind} takes a plain function, not an async one. It works for async jobs too.")


class App:
    """Jobs, hooks and settings. Nothing connects until a job is enqueued or a master starts."""

    def __init__(
        self,
        *,
        redis_url: str | None = None,
        namespace: str | None = None,
        credentials: Credentials | str | None = None,
        include: Sequence[str] | None = None,
        max_payload_bytes: int | None = None,
        max_nesting: int | None = None,
        max_dead: int | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        caller = sys._getframe(1)
        self._registry = JobRegistry(f"{caller.f_code.co_filename}:{caller.f_lineno}")
        self._client = Client(self._registry, call_enqueue_hooks)
        self._defaults: dict[str, Any] = {}
        self._declared: list[tuple[Job[..., Any], dict[str, Any]]] = []  # Each with its own options.
        self.configure(
            redis_url=redis_url,
            namespace=namespace,
            credentials=credentials,
            include=include,
            max_payload_bytes=max_payload_bytes,
            max_nesting=max_nesting,
            max_dead=max_dead,
            defaults=defaults,
        )

    def configure(
        self,
        *,
        redis_url: str | None = None,
        namespace: str | None = None,
        credentials: Credentials | str | None = None,
        include: Sequence[str] | None = None,
        max_payload_bytes: int | None = None,
        max_nesting: int | None = None,
        max_dead: int | None = None,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        """Change the settings that are given. Allowed until the app first uses Redis."""
        if self._client.connections is not None:
            raise ConfigError("This app has already used Redis. Call app.configure(...) before the first enqueue.")
        registry = self._registry
        self._client.redis = self._client.redis.changed(redis_url, namespace, credentials)
        if include is not None:
            registry.include = tuple(module.strip() for module in ([include] if isinstance(include, str) else include))
        if max_payload_bytes is not None:
            most = whole_number(max_payload_bytes, "max_payload_bytes", least=256)
            registry.payload_limits = dataclasses.replace(registry.payload_limits, max_bytes=most)
        if max_nesting is not None:
            deepest = whole_number(max_nesting, "max_nesting", least=2, most=NESTING_CEILING)
            registry.payload_limits = dataclasses.replace(registry.payload_limits, max_nesting=deepest)
        if max_dead is not None:
            registry.max_dead = whole_number(max_dead, "max_dead", least=1)
        if defaults is not None:
            self._defaults = _checked_defaults(defaults)
            for job, options in self._declared:  # In place, since the copies that `using` has made share it.
                vars(job._definition).update(vars(self._with_defaults(job._definition.function, options)))
                job._options = Using(job._definition.queue)

    def _import_included(self) -> None:
        self._registry.import_included()

    def _check_timing(self, name: str, timing: Timing) -> None:
        """For a framework that has a time zone of its own."""

    def _warnings(self) -> list[str]:
        return list(boot_warnings.of_app(self._registry))

    def _with_defaults(self, function: Callable[..., Any], options: dict[str, Any]) -> Definition:
        try:
            return Definition(function, self._registry.codecs, **self._defaults | options)
        except ValueError as error:
            Definition(function, **options)  # It raises if the job's own options are at fault.
            hint = "That is from the app's defaults, so give this job its own, such as fair_by=None."
            raise ValueError(f"{error} {hint}") from None

    def _define(self, function: Callable[P, R], options: JobOptions, timing: Timing | None = None) -> Job[P, R]:
        if isinstance(function, classmethod | property):
            raise TypeError(f"A job cannot be a {type(function).__name__}. {shapes.METHOD_FIX}.")
        if not callable(function):
            raise TypeError(f"@app.job takes its options by keyword, as in @app.job(name={function!r}).")
        if unknown := sorted(options.keys() - JobOptions.__annotations__.keys()):
            raise TypeError(f"A job has no option {unknown[0]!r}. It has {', '.join(JobOptions.__annotations__)}.")
        named: Any = options if "name" in options else {"name": _default_name(function), **options}
        definition = self._with_defaults(function, named)
        if definition.name in self._registry.jobs or definition.name == HOOK_JOB:
            raise ConfigError(f"Two jobs are named {definition.name!r}. {_why_named_alike(function, options)}.")
        if timing is not None:
            if not fits(definition.arguments.accepted, (), {}):
                raise TypeError(
                    f"Its schedule calls {definition.name} with no arguments. Give its parameters defaults, or use "
                    "app.schedule."
                )
            self._registry.crons[definition.name] = timing
        self._registry.jobs[definition.name] = definition
        job: Job[P, R] = Job(self._client, definition)
        self._declared.append((job, named))
        return job

    @overload
    def job(self, function: Callable[P, R], /, **options: "Unpack[JobOptions]") -> Job[P, R]: ...
    @overload
    def job(self, /, **options: "Unpack[JobOptions]") -> JobDecorator: ...
    def job(self, function: Callable[..., Any] | None = None, /, **options: "Unpack[JobOptions]") -> Any:
        """Declare a job, as `@app.job` or `@app.job(queue="mail", ...)`."""
        if function is None:
            return lambda function: self._define(function, options)
        return self._define(function, options)

    def cron(self, expression: str, /, *, tz: str = DEFAULT_ZONE, **options: "Unpack[JobOptions]") -> JobDecorator:
        """Declare a job that is enqueued once at each tick, however many masters run."""
        return functools.partial(self._define, options=options, timing=Crontab(expression, tz))

    def every(self, interval: Duration, /, **options: "Unpack[JobOptions]") -> JobDecorator:
        """Declare a job that is enqueued once in each interval, however many masters run."""
        return functools.partial(self._define, options=options, timing=Interval(interval))

    def codec(self, cls: type[T], /, *, encode: Callable[[T], object], decode: Callable[[Any], T]) -> None:
        """Let arguments and results that are annotated with this class travel as the JSON value that `encode` gives."""
        self._registry.codecs.add(cls, encode, decode)
        for job in self._registry.jobs.values():
            job.arguments.forget_codecs()

    def schedule(
        self,
        name: str,
        call: Call[Any],
        /,
        *,
        every: Duration | None = None,
        cron: str | None = None,
        tz: str = DEFAULT_ZONE,
    ) -> None:
        """Have this call enqueued at each tick, until it is unscheduled. It replaces any schedule of that name."""
        if (every is None) == (cron is None):
            raise TypeError("Give every=SECONDS or cron='0 3 * * *', and not both.")
        if every is not None and tz != "UTC":
            raise TypeError("tz goes with cron. An interval takes no notice of clocks.")
        timing = Interval(every) if every is not None else Crontab(cast(str, cron), tz)
        name = own_name(name, "A schedule's name")
        self._check_timing(name, timing)
        set_schedule(self._client, name, call, timing)

    def unschedule(self, name: str, /) -> bool:
        """False if `schedule` has set none of that name. Jobs that it has enqueued stay."""
        return self._client.pool.use(schedules.remove, own_name(name, "A schedule's name"))

    def enqueue(
        self,
        name: str,
        /,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        queue: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        meta: Mapping[str, Any] | None = None,
        on_commit: bool | str | None = None,
        retries: int | None = None,
        result_ttl: Duration | None = None,
        jid: str | None = None,
        expires: Duration | datetime | None = None,
        priority: int | None = None,
        timeout: Duration | None = None,
        fair_key: object = None,
    ) -> Handle[Any]:
        """Enqueue by name. `result_ttl` is only for a job that this app does not define."""
        if not isinstance(args, tuple | list):
            raise TypeError(f"args must be a tuple or a list, not a {type(args).__name__}.")
        definition = self._registry.find(name)
        if definition is None:
            definition = _defined_elsewhere(name, result_ttl)
        elif result_ttl is not None:
            raise TypeError(f"This app defines {name}, so set result_ttl in its @app.job.")
        job: Job[..., Any] = Job(self._client, definition)
        job = job.using(
            queue=queue, delay=delay, at=at, meta=meta, on_commit=on_commit, jid=jid, expires=expires,
            priority=priority, timeout=timeout, retries=retries,
        )  # fmt: skip
        if fair_key is not None:
            job = job._with(fair_key=fair_key_text(fair_key, "fair_key", self._registry.codecs))
        return job.enqueue(*args, **(kwargs or {}))

    def handle(self, jid: str, /) -> Handle[Any]:
        return Handle(self._client, jid.strip())

    def batch(
        self,
        calls: Iterable[Call[Any]],
        /,
        *,
        then: Call[Any] | None = None,
        on_failure: Call[Any] | None = None,
        id: str | None = None,
        on_commit: bool | str | None = None,
    ) -> Batch:
        """Enqueue all these calls or none. When all have ended, `then` follows if none failed, else `on_failure`."""
        return start_batch(self._client, calls, then, on_failure, id, on_commit, is_chain=False)

    def chain(
        self,
        *calls: Call[Any],
        then: Call[Any] | None = None,
        on_failure: Call[Any] | None = None,
        id: str | None = None,
        on_commit: bool | str | None = None,
    ) -> Batch:
        """A batch in which each call runs after the one before it has succeeded."""
        return start_batch(self._client, calls, then, on_failure, id, on_commit, is_chain=True)

    def find_batch(self, id: str, /) -> Batch | None:
        """None if there is none of that id, or it ended over a day ago."""
        name = own_name(id, "id")
        return None if self._client.pool.read(batches.status, name) is None else Batch(self._client, name)

    def middleware(self, hook: Middleware, /) -> Middleware:
        """`hook(job, call_next)` runs around each job in the worker. The first registered is outermost.

        One that is `async def` awaits `call_next()`, and runs around async jobs only.
        """
        self._registry.middleware.append(hook)
        return hook

    def on_enqueue(self, hook: EnqueueHook, /) -> EnqueueHook:
        """`hook(job)` runs in the producer before each push, and may write `job.meta`."""
        _synchronous(hook, "on_enqueue")
        self._registry.on_enqueue.append(hook)
        return hook

    def on_error(self, hook: ErrorHook, /) -> ErrorHook:
        """`hook(job, error)` runs in the worker after each failure."""
        self._registry.on_error.append(hook)
        return hook

    def on_dead(self, hook: ErrorHook, /) -> ErrorHook:
        """`hook(job, error)` runs in the worker after a job's last failure."""
        self._registry.on_dead.append(hook)
        return hook

    def on_finish(self, hook: FinishHook, /) -> FinishHook:
        """`hook(job, outcome)` runs in a worker, at least once, after a job has ended in any way."""
        try:  # Or every hook job would fail, and be retried for weeks.
            signatures.signature(hook).bind(None, "")
        except TypeError:
            raise TypeError(f"An on_finish hook takes two arguments, (job, outcome), and {hook!r} does not.") from None
        except ValueError:  # A builtin may have no signature.
            pass
        self._registry.on_finish.append(hook)
        return hook

    def before_fork(self, hook: ProcessHook, /) -> ProcessHook:
        """`hook()` runs in the master before each fork."""
        _synchronous(hook, "before_fork")
        self._registry.before_fork.append(hook)
        return hook

    def on_worker_start(self, hook: ProcessHook, /) -> ProcessHook:
        """`hook()` runs in each new worker before its first job."""
        self._registry.on_worker_start.append(hook)
        return hook

    def on_worker_stop(self, hook: ProcessHook, /) -> ProcessHook:
        """`hook()` runs in a worker that is leaving, unless it is killed."""
        self._registry.on_worker_stop.append(hook)
        return hook


counterparts.explain(
    App,
    {
        "task actor": "@app.job",
        "send_task": "app.enqueue(name, args=...)",
        "autodiscover_tasks": "App(include=[...])",
        "AsyncResult": "app.handle(jid)",
        "conf config_from_object": "app.configure(...)",
    },
)
