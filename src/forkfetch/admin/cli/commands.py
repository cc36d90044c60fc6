"""forkfetchctl's commands."""

import atexit
import difflib
import gc
import io
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any, BinaryIO

import click
import msgspec

from forkfetch.admin import formatting, lookup
from forkfetch.admin.changes import DELETABLE, RETRIABLE, Changes
from forkfetch.admin.cli import history, schedules, terminal, workflows
from forkfetch.admin.cli.invocation import (
    EXIT_BAD_INPUT,
    EXIT_NOT_DONE,
    PREVIEW,
    F,
    Invocation,
    confirm,
    fail,
    remark,
    with_common_flags,
    with_invocation,
    with_limit,
    with_yes,
)
from forkfetch.admin.filters import PARTS
from forkfetch.admin.job_info import STATES, JobInfo, State
from forkfetch.admin.overview import Overview
from forkfetch.api.values import queue_name
from forkfetch.protocol.keys import HOOK_JOB
from forkfetch.protocol.payloads import encode
from forkfetch.redis.errors import Unavailable

_WATCH_SECONDS = 2


def _with_filters(states: tuple[State, ...]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in (
            click.option("--search", metavar="TEXT", help="Only jobs with this text anywhere in their payloads."),
            click.option(
                "--in",
                "within",
                type=click.Choice(PARTS, case_sensitive=False),
                multiple=True,
                default=PARTS,
                help="Where --text looks. Repeatable. Default: in all.",
            ),
            click.option("--text", metavar="TEXT", help="Only jobs with this text in one of the parts of --in."),
            click.option("--error-class", metavar="CLASS", help="Only jobs that last failed with this."),
            click.option("--fair-key", metavar="KEY", help="Only jobs with this fair key."),
            click.option("--name", metavar="NAME", help="Only jobs of this name."),
            click.option("--queue", metavar="QUEUE", help="Only jobs of this queue."),
            click.option("--state", type=click.Choice(states, case_sensitive=False), help="Only jobs in this state."),
            click.argument("jids", nargs=-1, metavar="[JID]..."),
        ):
            command = option(command)
        return command

    return decorate


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@with_common_flags
@click.version_option(package_name="forkfetch")
def main(**_: object) -> None:
    """Watch and repair forkfetch's queues. It needs only their Redis, not the app's code.

    Exit status: 0 done; 1 not found, not all done, or a problem found; 2 bad input; 3 trouble with Redis.
    """
    atexit.register(gc.freeze)  # The last collections would take longer than most commands.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@click.option("--watch", is_flag=True, help=f"Show it anew every {_WATCH_SECONDS} s, until Ctrl-C.")
@with_invocation
def status(invocation: Invocation, watch: bool) -> None:
    """Show the queues, the masters and the running jobs."""
    show: Callable[[Overview], str | bytes] = terminal.json if invocation.as_json else terminal.status
    if not watch:
        return click.echo(show(invocation.admin.status()))
    try:
        while True:
            try:
                screen = show(invocation.admin.status())
            except Unavailable as error:
                remark(f"Waiting for Redis: {error}")
            else:
                if not invocation.as_json:
                    click.clear()
                click.echo(screen)
            time.sleep(_WATCH_SECONDS)
    except KeyboardInterrupt:
        return None


def _by_jid(
    invocation: Invocation, jids: tuple[str, ...], state: State | None, **filters: Any
) -> tuple[list[JobInfo], bool]:
    """Each job where it was seen last, and whether any is missing."""
    found = {job.jid: job for job in invocation.admin.jobs(state, jids=jids, **filters)}
    in_any_case = {jid.lower() for jid, job in found.items() if lookup.ignores_case(job)}
    missing = [jid for jid in jids if jid.strip() not in found and jid.strip().lower() not in in_any_case]
    for jid in missing:
        if ended := invocation.admin.ended_job(jid):
            remark(f"{ended.name} jid={jid} has ended as {ended.status}: {formatting.clipped(ended.value, 10_000)}")
        else:
            remark(f"No {f'{state} ' if state else ''}job has the jid {jid}. One that has succeeded is not kept.")
    return list(found.values()), bool(missing)


@main.command()
@_with_filters(STATES)
@with_limit
@with_invocation
def jobs(invocation: Invocation, jids: tuple[str, ...], state: State | None, limit: int, **filters: Any) -> None:
    """List jobs or, given their jids, show them in full."""
    if jids:
        found, missing = _by_jid(invocation, jids, state, **filters)
        details = (terminal.job_details(job, invocation.admin.checkpoint(job.jid), time.time()) for job in found)
        invocation.report(found, lambda: "\n\n".join(details))
        sys.exit(EXIT_NOT_DONE if missing else 0)
    found, similar, most = [], set[str](), limit + 1 if limit else sys.maxsize
    for each in [state] if state else ("running", *DELETABLE):
        cursor: str | None = ""
        while cursor is not None and len(found) < most:
            page = invocation.admin.page(each, cursor=cursor, limit=most - len(found), **filters)
            found, cursor = found + page.jobs, page.cursor
            similar.update(page.similar_names)
    shown = found[: most - 1]
    invocation.report(shown, lambda: terminal.job_table(shown, time.time()))
    if len(found) > len(shown):
        remark("There are more. Narrow the list, or raise --limit.")
    elif similar and not found:
        remark(f"--name takes a whole name. These contain it: {', '.join(sorted(similar))}")


def _choose(invocation: Invocation, verb: str, state: State | None, everything: bool, **filters: Any) -> list[JobInfo]:
    if state is None:
        raise click.UsageError(f"Give jids, or say which jobs to {verb} with --state, as in --state dead --all.")
    if not everything and all(value in (None, PARTS) for value in filters.values()):
        raise click.UsageError(f"Add --all to {verb} every {state} job, or choose with --queue, --name or --search.")
    return invocation.admin.jobs(state, **filters)


def _change(
    invocation: Invocation,
    action: Callable[..., Changes],
    verb: str,
    past: str,
    jids: tuple[str, ...],
    yes: bool,
    **how: Any,
) -> None:
    if jids and how["everything"]:
        raise click.UsageError("Give jids or --all, not both.")
    if jids:
        del how["everything"]
        chosen, missing = _by_jid(invocation, jids, **how)
    else:
        chosen, missing = _choose(invocation, verb, **how), False
    if len(chosen) > 1 and not yes:
        click.echo(terminal.job_table(chosen[:PREVIEW], time.time()), err=True)
        confirm(f"{verb.capitalize()} {'these' if len(chosen) <= PREVIEW else 'all'} {len(chosen):,} jobs?")
    if len(chosen) > 1 and sys.stderr.isatty():
        with click.progressbar(length=len(chosen), show_pos=True, file=sys.stderr) as bar:
            changes = action(chosen, progress=bar.update)
    else:
        changes = action(chosen)
    invocation.report(changes, lambda: formatting.changed(past, changes) if chosen else "No job matches.")
    sys.exit(EXIT_NOT_DONE if missing or changes.skipped or not chosen else 0)


_all = click.option("--all", "everything", is_flag=True, help="Every job in that state.")


@main.command()
@_with_filters(RETRIABLE)
@_all
@with_yes
@with_invocation
def retry(invocation: Invocation, **options: Any) -> None:
    """Queue dead, retrying or scheduled jobs now."""
    _change(invocation, invocation.admin.retry, "retry", "Queued", **options)


@main.command()
@_with_filters(DELETABLE)
@_all
@with_yes
@with_invocation
def delete(invocation: Invocation, **options: Any) -> None:
    """Delete jobs that are not running, and free their locks."""
    hook_jobs = bool(options["jids"]) or (options["name"] or "").strip().lower() == HOOK_JOB
    _change(invocation, partial(invocation.admin.delete, hook_jobs=hook_jobs), "delete", "Deleted", **options)


main.add_command(workflows.cancel)
main.add_command(workflows.batches)
main.add_command(schedules.schedules)
main.add_command(history.stats)
main.add_command(history.errors)


def _line(name: str, given: dict[str, str | None]) -> bytes:
    fields: dict[str, object] = {"name": name} | {field: text and text.strip() for field, text in given.items()}
    for field, example in (("args", '[7, "x"]'), ("kwargs", '{"order_id": 7}')):
        if (text := given[field]) is not None:
            try:
                fields[field] = msgspec.json.decode(text, type=msgspec.Raw)
            except (ValueError, RecursionError) as error:
                raise ValueError(f"--{field} must be JSON, like '{example}' ({error}).") from None
    return encode(fields)


@main.command()
@click.argument("name", required=False)
@click.option("--args", metavar="JSON", help="The positional arguments, as a list.")
@click.option("--kwargs", metavar="JSON", help="The keyword arguments, as an object.")
@click.option("--queue", default="default", metavar="QUEUE", help="Also for lines that name none. Default: default.")
@click.option("--delay", metavar="S", help="Run it this many seconds from now.")
@click.option("--at", metavar="TIME", help="Run it at a time like 2030-01-31T09:00:00Z.")
@click.option("--retries", metavar="N", help="How often to retry it. Default: as the job's definition says.")
@click.option("--timeout", metavar="S", help="Its longest run. Default: as the job's definition says.")
@click.option("--expires", metavar="S|TIME", help="Drop it unless it starts this soon after it is due, or by then.")
@click.option("--priority", metavar="N", help="From -100 to 100; higher runs first. Default: 0.")
@click.option("--fair-key", metavar="KEY", help="The key with whose jobs it shares a turn. Default: none.")
@click.option("--file", type=click.File("rb"), metavar="PATH", help="Read JSON lines from here; - is stdin.")
@with_invocation
def enqueue(invocation: Invocation, name: str | None, queue: str, file: BinaryIO | None, **fields: str | None) -> None:
    """Enqueue the job NAME, or JSON lines from a file or stdin.

    A line is like {"name": "shop.invoice", "args": [7], "queue": "billing"}. If any is bad, none is enqueued.
    """
    if name is not None and file is None:
        try:
            jids = invocation.admin.enqueue_lines([_line(name, fields)], queue=queue)
        except ValueError as error:
            raise ValueError(str(error).replace("\nline 1: ", " ")) from None
    elif name is not None or any(value is not None for value in fields.values()):
        raise click.UsageError("Give a NAME with its flags, or JSON lines. Of those flags, lines take only --queue.")
    elif file is None and sys.stdin.isatty():
        raise click.UsageError("Give a job's NAME, or JSON lines with --file or on stdin.")
    else:
        jids = invocation.admin.enqueue_lines((file or sys.stdin.buffer).read().splitlines(), queue=queue)
    summary = f"Enqueued jid={jids[0]}" if name else f"Enqueued {formatting.counted(len(jids), 'job')}."
    invocation.report({"jids": jids}, lambda: summary)


def _known_queue(invocation: Invocation, queue: str, advice: str) -> str:
    """A mistyped name must not pass for a pause."""
    name, known = queue_name(queue), {each.name for each in invocation.admin.status().queues}
    if name not in known:
        by_lower_case = {each.lower(): each for each in known}
        close = difflib.get_close_matches(name.lower(), by_lower_case, 1)
        fail(f"No queue is named {name!r}. {f'Is it {by_lower_case[close[0]]!r}?' if close else advice}", EXIT_NOT_DONE)
    return name


@main.command()
@click.argument("queue")
@click.option("--force", is_flag=True, help="Pause a queue that does not exist yet.")
@with_invocation
def pause(invocation: Invocation, queue: str, force: bool) -> None:
    """Have every master stop fetching from QUEUE. Running jobs finish."""
    name = queue_name(queue) if force else _known_queue(invocation, queue, "--force pauses it all the same.")
    changed = invocation.admin.pause(name)
    summary = f"Paused {name}." if changed else f"{name} was paused already."
    invocation.report({"queue": name, "paused": True, "changed": changed}, lambda: summary)


@main.command()
@click.argument("queue")
@with_invocation
def resume(invocation: Invocation, queue: str) -> None:
    """End the pause of QUEUE."""
    name = _known_queue(invocation, queue, "`forkfetchctl status` lists them.")
    changed = invocation.admin.resume(name)
    summary = f"Resumed {name}." if changed else f"{name} was not paused."
    invocation.report({"queue": name, "paused": False, "changed": changed}, lambda: summary)


def _owner(invocation: Invocation, jid: str) -> str:
    """A generated jid may be typed in capitals, unless a lock's owner has that very one."""
    lower = lookup.as_generated(jid)
    return jid if lower == jid or any(lock.jid == jid for lock in invocation.admin.locks()) else lower


@main.command()
@click.argument("ids", nargs=-1, metavar="[DIGEST|JID]...")
@click.option("--name", metavar="NAME", help="Only the locks of jobs of this name.")
@click.option("--text", metavar="TEXT", help="Only the locks of jobs with this text in their arguments.")
@with_limit
@click.option("--release", is_flag=True, help="Free them, which lets duplicates of their jobs in.")
@click.option("--all", "everything", is_flag=True, help="With --release: every lock.")
@with_yes
@with_invocation
def locks(
    invocation: Invocation,
    ids: tuple[str, ...],
    name: str | None,
    text: str | None,
    limit: int,
    release: bool,
    everything: bool,
    yes: bool,
) -> None:
    """List unique locks, or release them."""
    given = {each.strip() for each in ids}
    digests, jids = {each.lower() for each in given}, {_owner(invocation, each) for each in given}
    matching = (
        lock
        for lock in invocation.admin.locks()
        if (not ids or lock.digest in digests or lock.jid in jids)
        and (name is None or lock.name.lower() == name.strip().lower())
        and (text is None or text.strip().lower() in lock.arguments.lower())
    )
    if not release:
        shown = list(islice(matching, limit or None))
        invocation.report(shown, lambda: terminal.lock_table(shown))
        if next(matching, None):
            remark("There are more. Narrow the list, or raise --limit.")
        sys.exit(EXIT_NOT_DONE if ids and not shown else 0)
    if not (ids or name or (text or "").strip() or everything):
        raise click.UsageError("Say which locks to release: by digest or jid, by --name or --text, or --all.")
    chosen = list(dict.fromkeys(matching))
    if len(chosen) > 1 and not yes:
        click.echo(terminal.lock_table(chosen[:PREVIEW]), err=True)
        confirm(f"Release {len(chosen):,} locks?")
    released = invocation.admin.release_locks(chosen)
    invocation.report({"released": released}, lambda: f"Released {formatting.counted(released, 'lock')}.")
    sys.exit(0 if released else EXIT_NOT_DONE)


@main.command()
@click.option("--requeue-orphans", is_flag=True, help="First requeue the jobs of working lists that no master owns.")
@click.option("--delete-results", is_flag=True, help="First make room, by deleting every ended job's result.")
@with_yes
@with_invocation
def doctor(invocation: Invocation, requeue_orphans: bool, delete_results: bool, yes: bool) -> None:
    """Check Redis and the fleet for what could lose or strand jobs."""
    if delete_results:
        if not yes:
            confirm("Delete the result of every job that has ended? Their handles will raise JobFailed.")
        remark(f"Deleted {formatting.counted(invocation.admin.delete_results(), 'result')}.")
    if requeue_orphans:
        remark(f"Re-queued {formatting.counted(invocation.admin.requeue_orphans(), 'orphaned job')}.")
    found = invocation.admin.doctor()
    invocation.report(found, lambda: terminal.findings(found))
    sys.exit(EXIT_NOT_DONE if any(each.level == "problem" for each in found) else 0)


@main.command()
@click.option("--host", default="127.0.0.1", metavar="HOST", help="The address to listen on. Default: 127.0.0.1.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=9395, metavar="PORT", help="0 takes any free port. Default: 9395."
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="A host name that it is reached by. Repeatable.")
@with_invocation
def web(invocation: Invocation, host: str, port: int, allow_host: tuple[str, ...]) -> None:
    """Serve the dashboard.

    Beyond this machine it needs a password, in FORKFETCH_WEB_PASSWORD.
    """
    try:
        from forkfetch.admin.web import serving
    except ModuleNotFoundError as error:
        fail(f"The dashboard needs {error.name}. Run `pip install starlette jinja2 uvicorn`.", EXIT_BAD_INPUT)

    def announce(url: str) -> None:
        invocation.report({"url": url}, lambda: f"The dashboard is at {url}")

    password = os.environ.get("FORKFETCH_WEB_PASSWORD", "").strip() or None
    serving.serve(invocation.redis, host, port, password, allow_host, announce)
