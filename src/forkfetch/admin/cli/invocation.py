"""What forkfetchctl's commands share: common flags, output, confirmations and exit statuses."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NoReturn, TypeVar

import click

from forkfetch.admin.api import Admin
from forkfetch.admin.cli import terminal
from forkfetch.api.values import own_name
from forkfetch.errors import ForkfetchError
from forkfetch.logs.logger import printable
from forkfetch.redis.choices import RedisChoice
from forkfetch.redis.errors import Refused, Unavailable
from forkfetch.redis.pool import Unreachable
from forkfetch.system.loader import look_in_current_folder
from forkfetch.system.settings import flag

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

EXIT_NOT_DONE = 1
EXIT_BAD_INPUT = 2
EXIT_REDIS = 3

PREVIEW = 5  # How many are shown before a question.

with_yes = click.option("--yes", "-y", is_flag=True, help="Do not ask before changing more than one.")
with_limit = click.option(
    "--limit", type=click.IntRange(0), default=50, metavar="N", help="The most to list; 0 is all. Default: 50."
)


@dataclass(frozen=True)
class Invocation:
    admin: Admin
    redis: RedisChoice
    as_json: bool

    def report(self, value: object, text: Callable[[], str]) -> None:
        click.echo(terminal.json(value) if self.as_json else text())


def remark(message: str) -> None:
    """Beside the output, which may be JSON."""
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)


def fail(message: str, status: int) -> NoReturn:
    remark(f"forkfetchctl: {message}")
    sys.exit(status)


def confirm(question: str) -> None:
    try:
        agreed = click.confirm(question, err=True)
    except click.Abort:
        agreed = False
        remark("")
    if not agreed:
        fail("Nothing was changed. --yes skips the question.", EXIT_NOT_DONE)


def distinct(names: tuple[str, ...], what: str) -> list[str]:
    """All are checked before anything is changed."""
    return list(dict.fromkeys(own_name(name, what) for name in names))


def first_few(found: Iterator[T], limit: int) -> tuple[list[T], bool]:
    """And whether there are more."""
    return list(islice(found, limit or None)), next(found, None) is not None


def with_common_flags(command: F) -> F:
    flags = (
        click.option("--redis-url", metavar="URL", help="Default: FORKFETCH_REDIS_URL, REDIS_URL, then embedded."),
        click.option("--namespace", metavar="NAME", help="The app's. Default: FORKFETCH_NAMESPACE."),
        click.option(
            "--credentials", metavar="MODULE:FUNCTION", help="Gives (user, password). Default: FORKFETCH_CREDENTIALS."
        ),
        click.option("--json", "as_json", is_flag=True, help="Print JSON."),
    )
    for each in reversed(flags):
        command = each(command)
    return command


def _chosen(name: str, after: str | None, before: str | None) -> str | None:
    value = before if after is None else after
    if value is not None and not value.strip():  # Falling back on other keys could delete the wrong jobs.
        fail(f"{flag(name)} is empty. Give a value, or leave the flag out.", EXIT_BAD_INPUT)
    return value


def with_invocation(command: Callable[..., None]) -> Callable[..., None]:
    """Calls `command(invocation, ...)`. The common flags may stand before its name or after."""

    @functools.wraps(command)
    def run(as_json: bool, **options: Any) -> None:
        before = click.get_current_context().find_root().params
        redis = RedisChoice(*(_chosen(name, options.pop(name), before[name]) for name in RedisChoice._fields))
        if redis.credentials or os.environ.get("FORKFETCH_CREDENTIALS"):
            look_in_current_folder()
        try:
            with Admin(**redis._asdict()) as admin:
                command(Invocation(admin, redis, as_json or before["as_json"]), **options)
        except ValueError as error:
            fail(str(error), EXIT_BAD_INPUT)
        except ForkfetchError as error:
            bare = isinstance(error, Unavailable | Refused) and not isinstance(error, Unreachable)
            fail(f"A call to Redis failed: {error}" if bare else str(error), EXIT_REDIS)

    return with_common_flags(run)
