"""forkfetchctl's commands for batches, and for cancelling."""

import sys
import time

import click
import msgspec

from forkfetch.admin import formatting
from forkfetch.admin.batches import BatchInfo
from forkfetch.admin.changes import Changes, tallied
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


def _list(invocation: Invocation, ended: bool, limit: int) -> None:
    shown, has_more = first_few(invocation.admin.batches(ended=ended), limit)
    empty = "No batch has ended in the last day." if ended else "No batch is open."
    invocation.report(shown, lambda: terminal.batch_table(shown, time.time(), empty))
    if has_more:
        remark("There are more. Raise --limit.")


def _show(invocation: Invocation, found: list[BatchInfo], limit: int) -> None:
    read = [(batch, *first_few(invocation.admin.pending_members(batch.id), limit)) for batch in found]
    invocation.report(
        [msgspec.structs.asdict(batch) | {"members": members} for batch, members, _ in read],
        lambda: "\n\n".join(terminal.batch_details(batch, members, time.time()) for batch, members, _ in read),
    )
    for batch, _, has_more in read:
        if has_more:
            remark(f"The batch {batch.id} has more members pending. Raise --limit.")


def _cancel_batches(invocation: Invocation, found: list[BatchInfo], yes: bool) -> bool:
    """Whether all were still open."""
    running = [batch for batch in found if batch.state == "running"]
    if (pending := sum(batch.pending for batch in running)) > 1 and not yes:
        click.echo(terminal.batch_table(running[:PREVIEW], time.time(), ""), err=True)
        confirm(f"Cancel {formatting.counted(len(running), 'batch', 'batches')}, with {pending:,} pending members?")
    # Inner ones, which are younger, go first. Else their outer one would have ended them.
    done = sum(invocation.admin.cancel_batch(batch.id) for batch in sorted(running, key=lambda each: -each.created_at))
    changes = Changes(done, {"already ended": len(found) - done} if done < len(found) else {})
    invocation.report(changes, lambda: formatting.changed("Cancelled", changes, "batch", "batches"))
    return not changes.skipped


def _delete_batches(invocation: Invocation, found: list[BatchInfo], yes: bool) -> bool:
    """Whether all had ended."""
    ended = [batch for batch in found if batch.state != "running"]
    for batch in found:
        if batch.state == "running":
            remark(f"The batch {batch.id} has not ended. Wait for it, or use --cancel first.")
    if len(ended) > 1 and not yes:
        click.echo(terminal.batch_table(ended[:PREVIEW], time.time(), ""), err=True)
        confirm(f"Delete {len(ended):,} batches, with their results?")
    done = sum(invocation.admin.delete_batch(batch.id) for batch in ended)
    changes = Changes(done, {"open, or already gone": len(found) - done} if done < len(found) else {})
    invocation.report(changes, lambda: formatting.changed("Deleted", changes, "batch", "batches"))
    return not changes.skipped


@click.command()
@click.argument("ids", nargs=-1, metavar="[ID]...")
@click.option("--ended", is_flag=True, help="List those that ended in the last day, and not the open ones.")
@with_limit
@click.option("--cancel", is_flag=True, help="Cancel the given batches, which stops their running members too.")
@click.option("--delete", is_flag=True, help="Free the records and results of the given batches, which have ended.")
@with_yes
@with_invocation
def batches(
    invocation: Invocation, ids: tuple[str, ...], ended: bool, limit: int, cancel: bool, delete: bool, yes: bool
) -> None:
    """List batches or, given their ids, show what they wait for, cancel them or delete them."""
    if ids and ended:
        raise click.UsageError("Give ids or --ended, not both.")
    if cancel and delete:
        raise click.UsageError("Give --cancel or --delete, not both. A batch can be deleted once it has ended.")
    if cancel and not ids:
        raise click.UsageError("Give the ids of the batches to cancel. `forkfetchctl batches` lists them.")
    if delete and not ids:
        raise click.UsageError("Give the ids of the batches to delete. `forkfetchctl batches --ended` lists them.")
    if not ids:
        return _list(invocation, ended, limit)
    given = {each: invocation.admin.batch(each) for each in distinct(ids, "A batch's id")}
    found = [batch for batch in given.values() if batch]
    for name, batch in given.items():
        if batch is None:
            remark(f"No batch has the id {name}. Letter case counts, and a record lasts for a day after the end.")
    is_done = len(found) == len(given)
    if cancel:
        is_done &= _cancel_batches(invocation, found, yes)
    elif delete:
        is_done &= _delete_batches(invocation, found, yes)
    else:
        _show(invocation, found, limit)
    sys.exit(0 if is_done else EXIT_NOT_DONE)


def _cancel_job(invocation: Invocation, jid: str) -> str | None:
    """Why it was skipped, if it was."""
    if invocation.admin.cancel(jid):
        return None
    remark(
        f"No waiting or running job has the jid {jid}. For a batch, or a step that is not enqueued yet, "
        "use `forkfetchctl batches ID --cancel`."
    )
    return "not waiting or running"


@click.command()
@click.argument("jids", nargs=-1, required=True, metavar="JID...")
@with_yes
@with_invocation
def cancel(invocation: Invocation, jids: tuple[str, ...], yes: bool) -> None:
    """Cancel jobs that are waiting, and stop those that are running."""
    chosen = distinct(jids, "A jid")
    if len(chosen) > 1 and not yes:
        confirm(f"Cancel these {len(chosen):,} jobs?")
    changes = tallied(_cancel_job(invocation, jid) for jid in chosen)
    invocation.report(changes, lambda: formatting.changed("Cancelled", changes))
    sys.exit(EXIT_NOT_DONE if changes.skipped else 0)
