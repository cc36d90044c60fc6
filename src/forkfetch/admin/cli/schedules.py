"""forkfetchctl's command for schedules."""

import sys
import time

import click

from forkfetch.admin import formatting
from forkfetch.admin.changes import GONE, tallied
from forkfetch.admin.cli import terminal
from forkfetch.admin.cli.invocation import (
    EXIT_NOT_DONE,
    PREVIEW,
    Invocation,
    confirm,
    distinct,
    first_few,
    remark,
    with_invocation,
    with_limit,
    with_yes,
)
from forkfetch.admin.schedules import LOCKED_OUT, ScheduleInfo


def _run_now(invocation: Invocation, found: list[ScheduleInfo]) -> bool:
    jids = {each.name: invocation.admin.run_schedule(each.name) for each in found}
    for each in found:
        if jids[each.name] is None:
            remark(f"{each.name} was not enqueued: {LOCKED_OUT}")
    enqueued = [jid for jid in jids.values() if jid]
    invocation.report({"jids": enqueued}, lambda: "\n".join(f"Enqueued jid={jid}" for jid in enqueued))
    return len(enqueued) == len(jids)


def _why_not_removed(invocation: Invocation, schedule: ScheduleInfo) -> str | None:
    if schedule.in_code:
        return "declared in the code, so remove its decorator and deploy"
    return None if invocation.admin.unschedule(schedule.name) else GONE


def _remove(invocation: Invocation, found: list[ScheduleInfo]) -> bool:
    changes = tallied(_why_not_removed(invocation, each) for each in found)
    invocation.report(changes, lambda: formatting.changed("Removed", changes, "schedule"))
    return not changes.skipped


@click.command()
@click.argument("names", nargs=-1, metavar="[NAME]...")
@with_limit
@click.option("--run-now", is_flag=True, help="Enqueue one more job of each. Their ticks stay as they are.")
@click.option("--remove", is_flag=True, help="Remove them, if they were set by app.schedule.")
@with_yes
@with_invocation
def schedules(
    invocation: Invocation, names: tuple[str, ...], limit: int, run_now: bool, remove: bool, yes: bool
) -> None:
    """List schedules or, given their names, run them now or remove them."""
    if run_now and remove:
        raise click.UsageError("Give --run-now or --remove, not both.")
    if (run_now or remove) and not names:
        raise click.UsageError("Give the names of the schedules. `forkfetchctl schedules` lists them.")
    given = {name: invocation.admin.schedule(name) for name in distinct(names, "A schedule's name")}
    for name, schedule in given.items():
        if schedule is None:
            remark(f"No schedule is named {name}. Letter case counts.")
    found, has_more = [each for each in given.values() if each], False
    is_done = len(found) == len(given)
    if not names:
        found, has_more = first_few(invocation.admin.schedules(), limit)
    if not (run_now or remove):
        invocation.report(found, lambda: terminal.schedule_table(found, time.time()))
    else:
        if len(found) > 1 and not yes:
            click.echo(terminal.schedule_table(found[:PREVIEW], time.time()), err=True)
            confirm(f"{'Run' if run_now else 'Remove'} {len(found):,} schedules?")
        is_done &= (_run_now if run_now else _remove)(invocation, found)
    if has_more:
        remark("There are more. Raise --limit.")
    sys.exit(0 if is_done else EXIT_NOT_DONE)
