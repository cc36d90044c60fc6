"""What the forms do. The guards have checked each, and left its fields in `request.state.form`."""

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from forkfetch.admin import formatting
from forkfetch.admin.changes import GONE, Changes
from forkfetch.admin.web.rendering import admin_of, link, redirect, render
from forkfetch.admin.web.selection import View
from forkfetch.store.stats import LockInfo

_PAST = {"retry": "Queued", "delete": "Deleted"}


def _ask(request: Request, question: str, consequence: str, verb: str, back: str) -> Response:
    """A page that sends the same form again, confirmed."""
    form: QueryParams = request.state.form
    fields = str(QueryParams([pair for pair in form.multi_items() if pair[0] != "token"]))
    return render(
        request, "confirm.html", question=question, consequence=consequence, verb=verb, back=back, fields=fields
    )


def _form(request: Request) -> tuple[QueryParams, bool]:
    """Its fields, and whether they are confirmed."""
    form: QueryParams = request.state.form
    return (QueryParams(form["confirmed"]), True) if "confirmed" in form else (form, False)


def _describe(view: View, tickets: list[str]) -> str:
    if tickets:
        return formatting.counted(len(tickets), f"{view.state} job")
    conditions = " and ".join(f"{name} “{value}”" for name, value in view.filters.items())
    return f"every {view.state} job" + (f" with {conditions}" if conditions else "")


def change_jobs(request: Request) -> Response:
    admin, verb, (form, confirmed) = admin_of(request), request.path_params["verb"], _form(request)
    if verb not in _PAST:
        raise HTTPException(404)
    view = View.of(request.path_params["state"], form)
    back = link(request, f"/jobs/{view.state}", **view.filters)
    tickets = [] if "all" in form else form.getlist("job")
    if not tickets and "all" not in form:
        return redirect(back, "No job was selected.")
    if not confirmed and (verb == "delete" or len(tickets) != 1):
        consequence = "This cannot be undone." if verb == "delete" else "They go to the back of their queues now."
        return _ask(request, f"{verb.capitalize()} {_describe(view, tickets)}?", consequence, verb, back)
    chosen = view.redeem(admin, tickets) if tickets else admin.jobs(view.state, jids=None, **view.filters)
    changes = admin.delete(chosen) if verb == "delete" else admin.retry(chosen)
    if (gone := len(tickets) - len(chosen)) > 0:
        changes = Changes(changes.done, changes.skipped | {GONE: changes.skipped.get(GONE, 0) + gone})
    return redirect(back, formatting.changed(_PAST[verb], changes))


def pause(request: Request) -> Response:
    queue = request.state.form.get("queue", "")
    admin_of(request).pause(queue)
    return redirect(link(request, "/"), f"Paused {queue}. Its running jobs will finish.")


def resume(request: Request) -> Response:
    queue = request.state.form.get("queue", "")
    admin_of(request).resume(queue)
    return redirect(link(request, "/"), f"Resumed {queue}.")


def release_lock(request: Request) -> Response:
    (form, confirmed), back = _form(request), link(request, "/locks")
    lock = LockInfo(form.get("digest", ""), form.get("jid", ""), "", "", None)
    if not confirmed:
        consequence = "A duplicate of its job can then be enqueued, and run beside it."
        return _ask(request, f"Release the lock of {lock.jid}?", consequence, "release", back)
    released = admin_of(request).release_locks([lock])
    return redirect(back, "Released 1 lock." if released else "That job no longer holds the lock.")
