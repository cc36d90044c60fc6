"""What a Django process needs before it runs jobs, as opposed to only enqueueing them."""

import functools
import os
import re
import sys
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import django
from django.apps import apps
from django.conf import settings
from django.utils.connection import BaseConnectionHandler
from django.utils.module_loading import autodiscover_modules

from forkfetch.api.app import App
from forkfetch.api.schedules import Crontab, Timing
from forkfetch.django import app, connections
from forkfetch.django.upkeep import Upkeep
from forkfetch.errors import ConfigError

_TASK_BACKENDS = "forkfetch.django.tasks"
_DECLARES_JOB = re.compile(rb"^\s*@\w+\.(job|cron|every)\b", re.MULTILINE)


def set_up_django() -> None:
    if not (settings.configured or os.environ.get("DJANGO_SETTINGS_MODULE")):
        raise ConfigError("Django has no settings. Run `python manage.py forkfetch`, or set DJANGO_SETTINGS_MODULE.")
    if not apps.ready:
        django.setup()
    if not apps.is_installed("forkfetch.django"):
        raise ConfigError('Add "forkfetch.django" to INSTALLED_APPS.')


def _refuse_other_apps() -> None:
    for config in apps.get_app_configs():
        module = sys.modules.get(f"{config.name}.jobs")
        if module and any(issubclass(type(each), App) and each is not app for each in vars(module).values()):
            raise ConfigError(
                f"{module.__name__} has an App of its own, whose jobs would never run here. "
                "Use `from forkfetch.django import app` instead."
            )


def refuse_unstated_zone(name: str, timing: Timing) -> None:
    """Its author may have meant the project's time zone, or UTC."""
    if not isinstance(timing, Crontab) or timing.has_stated_zone or not (zone := settings.TIME_ZONE):
        return
    year = datetime.now(timezone.utc).year
    if any(datetime(year, month, 1, tzinfo=ZoneInfo(zone)).utcoffset() for month in range(1, 13)):
        raise ConfigError(
            f"The cron of {name} has no tz, and TIME_ZONE is {zone!r}. "
            'Write tz=settings.TIME_ZONE for it to fire by that clock, or tz="UTC" for UTC.'
        )


def modules_left_out() -> Iterator[str]:
    """Where Celery's users put jobs. Importing every tasks.py would also run the code that is meant for Celery."""
    for config in apps.get_app_configs():
        folder = Path(config.path)
        for path in (*folder.glob("tasks.py"), *folder.glob("tasks/**/*.py"), *folder.glob("jobs/**/*.py")):
            module = ".".join((config.name, *path.relative_to(folder).with_suffix("").parts)).removesuffix(".__init__")
            if module not in sys.modules and _DECLARES_JOB.search(path.read_bytes()):
                yield (
                    f"{module} declares jobs, and nothing imports it. Import it from {config.name}.jobs, or list it in "
                    f"{app._registry.include_setting}."
                )


def _load_tasks() -> "BaseConnectionHandler[Any]":
    from django.tasks import task_backends  # New in Django 6.

    task_backends.all()
    if _TASK_BACKENDS in sys.modules:
        autodiscover_modules("tasks")  # Once in the master, rather than in each worker.
        for backend in task_backends.all():
            if isinstance(backend, sys.modules[_TASK_BACKENDS].ForkfetchBackend):
                backend._register()  # Again, as it may have been made before the on_finish hooks were.
    return task_backends


@functools.cache
def prepare_to_run_jobs() -> None:
    """After the project's own hooks are registered, since any of them may open a connection."""
    _refuse_other_apps()
    upkeep = Upkeep(app._registry, [_load_tasks()] if django.VERSION >= (6, 0) else [])
    app._registry.middleware.insert(0, upkeep.around_job)
    app._registry.around_on_finish.append(upkeep.around_job)
    app._registry.on_worker_start.insert(0, upkeep.before_start_hooks)
    app.on_worker_start(upkeep.after_start_hooks)
    app.on_worker_stop(upkeep.stop)
    app.before_fork(connections.close_all)
