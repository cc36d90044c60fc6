"""Neither an option, nor the log level, nor `capture` changes what happens to a job."""

import json

import pytest

from forkfetch import JobFailed
from forkfetch.testing import capture

JOBS = """
    import contextvars, threading, types
    from dataclasses import dataclass

    variable = contextvars.ContextVar("variable", default="clean")

    def saw(what, value=None):
        job = current_job()
        note("saw", [job.meta["case"], job.attempt, what, value])

    app.on_error(lambda job, error: saw("on_error", [type(error).__name__, repr(job.args), variable.get()]))
    app.on_dead(lambda job, error: saw("on_dead", type(error).__name__))

    def job(function):
        return app.job(function, retries=1, backoff=lambda attempt, error: saw("backoff") or 0, **OPTIONS)

    @dataclass
    class Order:
        number: int

        def __post_init__(self):
            if DECODING:
                saw("decoded", self.number)

    DECODING = "REDIS_URL" in os.environ

    class Later:
        def __await__(self):
            yield from asyncio.sleep(0).__await__()
            saw("awaited")
            return "later"

    @types.coroutine
    def generated():
        yield
        saw("awaited")

    async def coroutine():
        saw("awaited")
        raise KeyError("inside")

    @job
    def takes(order: Order, text: str = "", *rest: int, flag=False):
        saw("arguments", repr([order, text, rest, flag, current_job().args, current_job().kwargs]))
        return order.number

    @job
    def returns(what):
        return {"awaitable": Later, "generator": generated, "coroutine": coroutine, "text": str}[what]()

    @job
    async def awaits():
        await asyncio.sleep(0)
        saw("context", [variable.get(), current_job().queue, current_job().name])
        variable.set("dirty")

    @job
    def threaded():
        variable.set("dirty")
        thread = threading.Thread(target=saw, args=["in a thread"])
        thread.start()
        thread.join()

    @job
    def raises(what):
        saw("ran", variable.get())
        variable.set("dirty")
        if what != "requeue" or not (HERE / "requeued").exists():
            (HERE / "requeued").touch() if what == "requeue" else None
            errors = {"exit": SystemExit(1), "retry": Retry(0), "requeue": Requeue(), "discard": Discard("no")}
            raise errors.get(what, ValueError(what))

    def enqueue_all():
        cases = {
            "all arguments": (takes, [Order(1), "a"], {}),
            "a default": (takes, [Order(2)], {}),
            "more": (takes, [Order(3), "b", 4, 5], {}),
            "keywords": (takes, [], {"order": Order(4), "flag": "<markup>"}),
            "async": (awaits, [], {}),
            "thread": (threaded, [], {}),
            **{what: (returns, [what], {}) for what in ("awaitable", "generator", "coroutine", "text")},
            **{what: (raises, [what], {}) for what in ("error", "exit", "retry", "requeue", "discard")},
        }
        return {
            case: job.using(meta={"case": case}).enqueue(*args, **kwargs) for case, (job, args, kwargs) in cases.items()
        } | {"unknown": app.enqueue("unknown", args=[1], meta={"case": "unknown"}, retries=0)}
"""

OPTIONS = {
    "no options": "{}",
    "a result": "dict(result_ttl=60)",
    "a lock and limits": "dict(unique=Unique(), limits=[Concurrency(2), Rate(100, per=1, key=lambda *_, **__: 1)])",
}
MIDDLEWARE = "    app.middleware(lambda job, call_next: call_next())\n"


def story(project, options, way):
    """What each job and its hooks saw, how it ended, and what its handle says."""
    for name in ("events", "requeued"):
        (project.folder / name).unlink(missing_ok=True)
    project.redis.flushall()
    jobs = project.define(f"    OPTIONS = {options}" + JOBS + (MIDDLEWARE if way == "under a middleware" else ""))

    def ending(handle):
        try:
            return handle.status(), handle.result(0)
        except JobFailed as error:
            return handle.status(), str(error).partition(" is ")[2]

    def results(handles):
        return {case: ending(each) for case, each in handles.items() if "result" in options and case != "unknown"}

    if way == "in capture":
        with capture(jobs.app) as captured:
            handles = jobs.enqueue_all()
            jobs.DECODING = True
            captured.drain(raise_errors=False)
            jobs.DECODING = False
            dead, ended = [(job.meta["case"], job.attempt - 1, job.error) for job in captured.dead], results(handles)
    else:
        handles = jobs.enqueue_all()
        project.burst("--log-level", "debug" if way == "with debug logging" else "info")
        dead = [
            (job["meta"]["case"], job["retry_count"] + 1, f"{job['error_class']}: {job['error_message']}")
            for job in project.stored("dead")
        ]
        ended = results(handles)
    seen = {case: [each[1:] for each in project.values("saw") if each[0] == case] for case in handles}
    return {"seen": seen, "dead": sorted(dead), "results": ended}


@pytest.mark.parametrize("options", OPTIONS.values(), ids=OPTIONS)
def test_the_same_jobs_plain_under_a_middleware_with_debug_logging_and_in_capture(project, options):
    plain = story(project, options, "plain")
    for way in ("under a middleware", "with debug logging", "in capture"):
        assert story(project, options, way) == plain, way

    seen = plain["seen"]
    assert seen["awaitable"] == seen["generator"] == [[1, "awaited", None]]
    for case in ("all arguments", "a default", "more", "keywords"):
        assert [what for _, what, _ in seen[case]] == ["decoded", "arguments"], case
    assert seen["thread"] == [[1, "in a thread", None]]
    assert seen["async"] == [[1, "context", ["clean", "default", "jobs.awaits"]]]
    assert [f"{attempt} {what}" for attempt, what, _ in seen["error"]] == [
        "1 ran", "1 backoff", "1 on_error", "2 ran", "2 on_error", "2 on_dead",
    ]  # fmt: skip
    assert "dirty" not in json.dumps(seen)
    assert [case for case, _, _ in plain["dead"]] == ["coroutine", "error", "exit", "retry", "unknown"]
    if "result" in options:
        assert plain["results"]["awaitable"] == ("succeeded", "later")
        assert plain["results"]["discard"] == ("cancelled", "cancelled: it was discarded: no")


def test_middleware_can_change_the_arguments_and_leave_notes_for_the_hooks(project):
    jobs = project.define("""
        @app.middleware
        def inject(job, call_next):
            job.args, job.kwargs["session"], job.note = (job.args[0] + 1,), "open", "from the middleware"
            return call_next()

        app.on_error(lambda job, error: note("heard", [job.note, str(error), isinstance(job, JobContext)]))

        @app.job
        def query(number, session=None):
            raise ValueError(f"{number} {session}")
    """)
    jobs.query.enqueue(1)
    project.burst()
    assert project.values("heard") == [["from the middleware", "2 open", True]]


def test_what_a_start_hook_registers_applies_to_every_job(project):
    jobs = project.define("""
        @app.on_worker_start
        def set_up():
            app.middleware(lambda job, call_next: note("around", job.name) or call_next())
            app.job(quick, name="late")
    """)
    jobs.noop.enqueue(), jobs.app.enqueue("late", args=[1])
    project.burst()
    assert (project.values("around"), project.values("done")) == (["jobs.noop", "late"], [1])


def test_a_copy_of_the_context_is_apart_from_the_job(project):
    jobs = project.define("""
        import copy, dataclasses

        @app.middleware
        def redact(job, call_next):
            for other in (copy.copy(job), copy.deepcopy(job), dataclasses.replace(job, attempt=1)):
                assert other == job and repr(other).startswith("JobContext(jid=") and not other.stopping
                other.args, other.kwargs = ("hidden",), {}
            return call_next()
    """)
    jobs.quick.enqueue("secret")
    project.burst()
    assert project.values("done") == ["secret"]
