"""What an app declares that works, but probably not as meant. A master warns of these at boot."""

import inspect
from collections.abc import Iterator

from forkfetch.api import shapes
from forkfetch.api.definition import Definition
from forkfetch.api.job import Job
from forkfetch.api.registry import JobRegistry
from forkfetch.api.rules import names_in
from forkfetch.api.schedules import Crontab
from forkfetch.arguments import wrappers


def _holds(wrapper: object, job: Definition, depth: int = 5) -> bool:
    """By type, because isinstance would wake lazy objects."""
    if issubclass(type(wrapper), Job):
        return wrapper._definition is job  # type: ignore[attr-defined]
    if not (depth and callable(wrapper)) or issubclass(type(wrapper), type):
        return False
    held = [*wrappers.enclosed(wrapper).values(), *getattr(wrapper, "__dict__", {}).values()]
    return any(_holds(each, job, depth - 1) for each in (*held, getattr(wrapper, "__wrapped__", None)))


def _of_job(job: Definition, decorator: str) -> Iterator[str]:
    declared = shapes.declared_as(job.function)
    declared = declared.__func__ if isinstance(declared, staticmethod | classmethod) else declared
    if not isinstance(declared, Job) and declared is not job.function and _holds(declared, job):
        yield (
            f"{job.name} has a decorator above @app.{decorator}. Workers run the function without it, and its name "
            f"has no enqueue. Swap them, so that @app.{decorator} is on top."
        )
    arguments = job.arguments
    if shapes.is_unbound(job.function, arguments) and arguments.parameters[0].annotation is inspect.Parameter.empty:
        yield f"{job.name} is a method, so its first argument becomes {arguments.positional[0]!r}. {shapes.METHOD_FIX}."
    keys = (job.fair_by, *(rule.key for rule in (job.unique, *job.limits) if rule is not None))
    for name in sorted({name for key in keys for name in names_in(key)} & arguments.shifted_keys):
        yield (
            f"{job.name} has the key {name!r} and a decorator that moves its arguments, so another argument may be "
            "taken for it. Pass it by keyword, and put a * before it in the function's parameters."
        )


def of_app(registry: JobRegistry) -> Iterator[str]:
    for name, job in registry.jobs.items():
        timing = registry.crons.get(name)
        yield from _of_job(job, "job" if timing is None else "cron" if isinstance(timing, Crontab) else "every")
        if timing is not None:
            yield from (f"{name}: {warning}" for warning in timing.warnings)
    for other in registry.others():
        missing = sorted(other.jobs.keys() - registry.jobs.keys())
        if missing and (other.made_at == registry.made_at or not registry.jobs):
            more = f", like {len(missing) - 1} more," if missing[1:] else ""
            yield f"{missing[0]}{more} will not run here. {registry.describe(other)}"
            return
    if not registry.jobs:
        yield f"The app has no jobs. Import their modules from its own, or list them in {registry.include_setting}."
