"""What the forms do. The guards have checked each, and left its fields in `request.state.form`."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from typing import Any

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from forkfetch.admin import formatting, listing, locks, schedules
from forkfetch.admin.changes import DELETABLE, GONE, RETRIABLE, Changes, Interrupted
from forkfetch.admin.job_info import JobInfo
from forkfetch.admin.locks import LockInfo
from forkfetch.admin.queries import change_records
from forkfetch.admin.web import once
from forkfetch.admin.web.once import Change, Failed
from forkfetch.admin.web.rendering import admin_of, link, pool_of, problem_page, query_text, render, safe_path
from forkfetch.admin.web.views import View
from forkfetch.protocol.browsing import digest
from forkfetch.protocol.keys import DIGEST_LENGTH, HOOK_JOB
from forkfetch.redis import Connection
from forkfetch.redis.errors import StoreError

_SAMPLE = 5
_DIGEST_BYTES = DIGEST_LENGTH // 2
_WORDS = {"retry": ("Queueing", "Queued"), "delete": ("Deleting", "Deleted")}


def _change_id(request: Request, fields: str) -> str:
    return sha256(f"{request.scope['path']} {fields}".encode(errors="replace")).hexdigest()[:24]


class Form:
    """What a page has fixed comes in one field, as a query, where nothing respells it. A question's is `confirmed`.

    Each showing of a page has its own `once`, so a form that is sent twice names the same change.
    """

    def __init__(self, request: Request, home: str) -> None:
        sent: QueryParams = request.state.form
        self.request, self.is_confirmed = request, "confirmed" in sent
        others = [pair for pair in sent.multi_items() if pair[0] not in ("token", "fixed")]
        self.fields = QueryParams(sent.get("confirmed", f"{QueryParams(others)}&{sent.get('fixed', '')}"))
        self.back = request.state.back = safe_path(self.fields.get("back")) or home

    def ask(self, question: str, consequence: str, button: str, chosen: bytes = b"", **shown: Any) -> Response:
        """A page that sends the same form again, confirmed."""
        given = {name: self.fields.getlist(name) for name in self.fields}
        fields = query_text(given | {"once": secrets.token_hex(8)} | shown.pop("fields", {}))
        if chosen:
            change_id = _change_id(self.request, str(QueryParams(fields)))
            pool_of(self.request).use(change_records.remember_chosen, change_id, chosen)
        words: dict[str, Any] = {"question": question, "consequence": consequence, "button": button, "sample": []}
        return render(self.request, "confirm.html", back=self.back, fields=fields, **words | shown)

    def carry_out(self, work: Callable[[Change], str]) -> Response:
        change_id = _change_id(self.request, str(self.fields) if "once" in self.fields else secrets.token_hex())
        if unrecorded := once.carry_out(pool_of(self.request), change_id, work):
            poll = f"{self.back}{'&' if '?' in self.back else '?'}done={change_id}"
            return problem_page(self.request, 503, "Trouble with Redis", unrecorded, trouble="Redis is down", poll=poll)
        return RedirectResponse(link(self.request, self.back, done=change_id), 303)

    def answer(self, message: str) -> Response:
        return self.carry_out(lambda _: message)


def _digest(job: JobInfo) -> bytes:
    return bytes.fromhex(job._bookmark.digest)


def _count_matches(connection: Connection, view: View) -> tuple[list[JobInfo], bytes]:
    """A few of the jobs, and the digests of all."""
    sample, digests = list[JobInfo](), bytearray()
    for job in listing.matches(connection, view.state, view.wanted):
        if len(sample) < _SAMPLE:
            sample.append(job)
        digests += _digest(job)
    return sample, bytes(digests)


def _still_there(connection: Connection, view: View, chosen: bytes) -> Iterator[JobInfo]:
    left = Counter(chosen[at : at + _DIGEST_BYTES] for at in range(0, len(chosen), _DIGEST_BYTES))
    for job in listing.matches(connection, view.state, view.wanted):
        if left.get(digest := _digest(job)):
            left[digest] -= 1
            yield job


def _ask_about_jobs(form: Form, view: View, verb: str, tickets: list[str]) -> Response:
    pool, chosen = pool_of(form.request), b""
    if tickets:
        sample = pool.read(listing.redeem, view.state, tickets)
        count, fields = len(sample), {"job": [listing.ticket(job) for job in sample]}
    else:
        sample, chosen = pool.read(_count_matches, view)
        count, fields = len(chosen) // _DIGEST_BYTES, {}
    if not count:
        return form.answer(f"Nothing was changed: {'they are ' + GONE if tickets else 'no job matches'}.")
    conditions = " and ".join(f"{name.replace('_', ' ')} “{value}”" for name, value in view.filters.items())
    jobs = formatting.counted(count, f"{view.state} job") + (f" with {conditions}" if conditions and chosen else "")
    button = "Run now" if (verb, view.state) == ("retry", "scheduled") else verb.capitalize()
    question = f"Run {jobs} now?" if button == "Run now" else f"{button} {jobs}?"
    consequence = "This cannot be undone." if verb == "delete" else "They go to the back of their queues now."
    if chosen:
        consequence += " Any that arrive meanwhile are left alone."
    elif count < len(tickets):
        consequence += f" Of those that were ticked, {len(tickets) - count:,} had gone already."
    return form.ask(question, consequence, button, chosen, fields=fields, sample=sample, count=count)


def _change_jobs(request: Request, view: View, verb: str, tickets: list[str], change: Change) -> str:
    admin, pool, (doing, past), chosen = admin_of(request), pool_of(request), _WORDS[verb], change.chosen or b""
    if not (count := len(tickets) or len(chosen) // _DIGEST_BYTES):
        raise Failed("Nothing was changed, as Redis no longer has the jobs that the question counted. Ask again.")
    dealt_with = 0

    def progress(more: int) -> None:
        nonlocal dealt_with
        dealt_with += more
        change.report(f"{doing} {formatting.counted(count, 'job')}: {dealt_with:,} so far.")

    try:
        if tickets:
            jobs = pool.read(listing.redeem, view.state, tickets)
        else:
            jobs = pool.read(lambda connection: list(_still_there(connection, view, chosen)))
        delete = partial(admin.delete, hook_jobs=bool(tickets) or view.wanted.name == HOOK_JOB)
        changes = (delete if verb == "delete" else admin.retry)(jobs, progress=progress)
    except Interrupted as stop:
        caveat = f" Up to {stop.in_doubt} more may have been." if stop.in_doubt else ""
        done = f"{past} {stop.changes.done:,} of {formatting.counted(count, 'job')}"
        raise Failed(f"{done}, and then Redis failed.{caveat} The rest are as they were. ({stop.cause})") from None
    except StoreError as error:
        raise Failed(f"Nothing was changed, as Redis failed. ({error})") from None
    gone = changes.skipped.get(GONE, 0) + count - len(jobs)
    return formatting.changed(past, Changes(changes.done, changes.skipped | ({GONE: gone} if gone else {})))


def change_jobs(request: Request) -> Response:
    verb, state = request.path_params["verb"], request.path_params["state"]
    if state not in {"retry": RETRIABLE, "delete": DELETABLE}.get(verb, ()):
        raise HTTPException(404)
    form = Form(request, f"/jobs/{state}")
    view, tickets = View.of(state, form.fields), [] if "all" in form.fields else form.fields.getlist("job")
    if not tickets and "all" not in form.fields:
        return form.answer("No job was selected.")
    if not form.is_confirmed and (verb == "delete" or len(tickets) != 1):
        return _ask_about_jobs(form, view, verb, tickets)
    return form.carry_out(lambda change: _change_jobs(request, view, verb, tickets, change))


def pause(request: Request) -> Response:
    form = Form(request, "/")
    queue = form.fields.get("queue", "")
    done, needless = f"Paused {queue}. Its running jobs will finish.", f"{queue} was paused already."
    return form.carry_out(lambda _: done if admin_of(request).pause(queue) else needless)


def resume(request: Request) -> Response:
    form = Form(request, "/")
    queue = form.fields.get("queue", "")
    return form.carry_out(
        lambda _: f"Resumed {queue}." if admin_of(request).resume(queue) else f"{queue} was not paused."
    )


def release_lock(request: Request) -> Response:
    form, too_late = Form(request, "/locks"), "That job no longer holds the lock."
    lock = LockInfo(form.fields.get("digest", ""), form.fields.get("jid", ""), "", "", None)
    if form.is_confirmed:
        return form.carry_out(lambda _: "Released 1 lock." if admin_of(request).release_locks([lock]) else too_late)
    if (held := pool_of(request).read(locks.find, lock.digest)) is None or held.jid != lock.jid:
        return form.answer(too_late)
    consequence = "A duplicate of its job can then be enqueued, and run beside it."
    return form.ask(f"Release the lock of {held.name}({held.arguments})?", consequence, "Release")


def _fingerprint(job: JobInfo, *more: object) -> str:
    """Tells it from a later one that has taken its jid, or its schedule's name."""
    return digest(repr((job.name, formatting.arguments(job), *more)).encode())


def cancel_job(request: Request) -> Response:
    form, admin = Form(request, "/running"), admin_of(request)
    jid = form.fields.get("jid", "")
    done, too_late = f"Cancelled {jid}. It shows as being cancelled until its run stops.", f"{jid} had ended already."

    def find() -> tuple[JobInfo | None, str]:
        job = pool_of(request).read(listing.held, jid) or admin.job(jid)
        return job, _fingerprint(job, job._get("created_at", float)) if job else ""

    if form.is_confirmed:
        seen = form.fields.get("seen")
        return form.carry_out(lambda _: done if find()[1] == seen and admin.cancel(jid) else too_late)
    job, seen = find()
    if job is None or job.state == "dead":
        return form.answer(too_late)
    consequence = "It is stopped where it is, and not retried. What it has done so far stays done."
    question = f"Cancel {job.name}, with the jid {jid}?"
    return form.ask(question, consequence, "Cancel the job", fields={"seen": seen}, sample=[job], count=1)


def cancel_batch(request: Request) -> Response:
    form, admin = Form(request, "/batches"), admin_of(request)
    name = form.fields.get("id", "")
    done, too_late = f"Cancelled {name}. Its running members take a moment to stop.", f"{name} had ended already."
    batch = admin.batch(name)
    if form.is_confirmed:
        is_same = batch is not None and str(batch.created_at) == form.fields.get("seen")
        return form.carry_out(lambda _: done if is_same and admin.cancel_batch(name) else too_late)
    if batch is None or batch.state != "running":
        return form.answer(too_late)
    question = f"Cancel the {batch.kind} {name}, with {formatting.counted(batch.pending, 'pending member')}?"
    consequence = "Running members are stopped, and the rest never start."
    return form.ask(question, consequence, f"Cancel the {batch.kind}", fields={"seen": batch.created_at})


def run_schedule(request: Request) -> Response:
    form = Form(request, "/cron")
    name = form.fields.get("name", "")
    job = (found := pool_of(request).read(schedules.find, name)) and found.job
    if not job or (form.is_confirmed and _fingerprint(job) != form.fields.get("seen")):
        return form.answer(f"{name} was not enqueued: it has been changed or removed.")
    if not form.is_confirmed:
        call = f"{job.name}({formatting.clipped(formatting.arguments(job), 200)})"
        consequence = f"One more {call} is enqueued. The ticks stay as they are."
        return form.ask(f"Run {name} now?", consequence, "Run now", fields={"seen": _fingerprint(job)})

    def run(_: Change) -> str:
        jid = admin_of(request).run_schedule(name)
        return f"Enqueued {name}, with the jid {jid}." if jid else f"{name} was not enqueued: {schedules.LOCKED_OUT}"

    return form.carry_out(run)
