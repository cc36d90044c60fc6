"""forkfetchctl's commands for what has happened: the history, and the errors that jobs have met."""

import time
from datetime import datetime

import click
import msgspec

from forkfetch.admin import history
from forkfetch.admin.cli import terminal
from forkfetch.admin.cli.invocation import Invocation, first_few, remark, with_invocation, with_limit
from forkfetch.admin.error_groups import Failed
from forkfetch.api.values import moment


def _epoch(text: str) -> float:
    try:
        return moment(msgspec.convert(text.strip(), datetime, strict=False), "--until")
    except ValueError:
        raise ValueError(f"--until must be a time with its zone, like 2030-01-31T03:30:00Z, not {text!r}.") from None


@click.command()
@click.argument("name", required=False)
@click.option(
    "--period",
    type=click.Choice(list(history.PERIODS), case_sensitive=False),
    default="24h",
    help="How far back to look. Default: 24h.",
)
@click.option("--until", metavar="TIME", help="Look back from a time like 2030-01-31T03:30:00Z. Default: now.")
@click.option("--queue", metavar="QUEUE", help="Show the depth and wait of only this queue.")
@click.option(
    "--sort",
    type=click.Choice(list(history.SORTS), case_sensitive=False),
    default="failures",
    help="Which job names come first. Default: failures.",
)
@click.option("--timeline", is_flag=True, help="Also print a line for each point in time.")
@with_limit
@with_invocation
def stats(
    invocation: Invocation,
    name: str | None,
    period: history.Period,
    until: str | None,
    queue: str | None,
    sort: str,
    timeline: bool,
    limit: int,
) -> None:
    """Show the history: how runs ended and how long they took, of every job or of NAME, and how full queues were."""
    found = invocation.admin.stats(period, until=None if until is None else _epoch(until), name=name, queue=queue)
    jobs, has_more = first_few(iter(history.in_order(found.jobs, sort)), limit)
    shown = msgspec.structs.replace(found, jobs=jobs)
    invocation.report(shown, lambda: terminal.stats(shown, timeline))
    if name and not jobs:
        remark(f"No job named {name} ran in this period. Leave out the name to see those that did.")
    if has_more:
        remark("There are more job names. Raise --limit.")


@click.command()
@click.option(
    "--state",
    type=click.Choice(["dead", "retrying"], case_sensitive=False),
    default="dead",
    help="Which jobs to count. Default: dead.",
)
@with_limit
@with_invocation
def errors(invocation: Invocation, state: Failed, limit: int) -> None:
    """Count dead or retrying jobs by name and error class."""
    shown, has_more = first_few(iter(invocation.admin.error_groups(state)), limit)
    invocation.report(shown, lambda: terminal.group_table(shown, time.time(), f"No job is {state}."))
    if has_more:
        remark("There are more. Raise --limit.")
