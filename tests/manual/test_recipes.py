"""The code of docs/recipes.md, under a real master and against the real libraries."""

import textwrap

import pytest

from tests.support.manual import RECIPE_ENVIRONMENT, python_in, section

OUTCOMES = """
@app.job(retries=0, timeout=1)
async def hang():
    leave_a_mark("hang")
    await asyncio.sleep(60)

@app.job(retries=0)
def act(how):
    leave_a_mark(how)
    if how == "fail":
        raise ValueError("no")
    if how == "crash":
        os._exit(1)
    if how == "discard":
        raise Discard()
"""

# Each job leaves a mark, waits until all four have, and leaves another.
OVERLAPPING = """
started = []

def finish(name):
    leave_a_mark(name)
    raise ValueError(name)

@app.job(retries=0)
def on_a_thread(name):
    leave_a_mark(name)
    started.append(name)
    while len(started) < 4:
        time.sleep(0.005)
    finish(name)

@app.job(retries=0)
async def on_the_loop(name):
    leave_a_mark(name)
    started.append(name)
    while len(started) < 4:
        await asyncio.sleep(0.005)
    finish(name)
"""
MANY_AT_ONCE = ("--threads", 2, "--coroutines", 2)

SENTRY = """
class InMemory(sentry_sdk.Transport):
    envelopes = []

    def capture_envelope(self, envelope):
        self.envelopes.append(envelope)

    def flush(self, *_, **__):
        while self.envelopes:
            if event := self.envelopes.pop(0).get_event():
                note("sent", json.loads(json.dumps(event, default=str)))

import logging
from sentry_sdk.integrations.logging import LoggingIntegration

options = {"integrations": [LoggingIntegration(event_level=logging.ERROR)], "auto_enabling_integrations": False}
sentry_sdk.init("http://key@127.0.0.1/1", transport=InMemory, **options)

def leave_a_mark(how):
    sentry_sdk.add_breadcrumb(message=how, category="mark")
    sentry_sdk.set_tag(f"mark {how}", "yes")
"""

OPENTELEMETRY = """
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter = InMemorySpanExporter()

@app.on_worker_start
def set_up_tracing():
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter, schedule_delay_millis=600_000))
    trace.set_tracer_provider(provider)

@app.on_worker_stop
def report():
    for span in exporter.get_finished_spans():
        note("span", json.loads(span.to_json()))

@app.job
def produce():
    act.enqueue_many([("succeed",), ("discard",), ("fail",)])
    hang.enqueue()

def leave_a_mark(how):
    trace.get_current_span().set_attribute("how", how)
    trace.get_current_span().add_event(how)
"""


@pytest.fixture
def cook(project):
    """The libraries keep global state, so only the master imports them."""

    def run(heading, source, *flags):
        project.define()
        with (project.folder / "jobs.py").open("a") as jobs:
            jobs.write(python_in(section("recipes.md", heading)) + textwrap.dedent(source))
        return project.burst(
            "--max-crashes", 1, *flags, env={**RECIPE_ENVIRONMENT, "DATABASE_URL": "sqlite:///shop.db"}
        )

    return run


def test_with_sqlalchemy_a_worker_opens_its_own_connection(project, cook):
    project.push("jobs.use")
    cook(
        "SQLAlchemy",
        """
        @app.job
        def use():
            with engine.connect() as connection:
                connection.exec_driver_sql("CREATE TEMP TABLE IF NOT EXISTS users (pid)")
                connection.exec_driver_sql("INSERT INTO users VALUES (?)", (os.getpid(),))
                connection.commit()
                note("users", connection.exec_driver_sql("SELECT pid FROM users").scalars().all())

        use()
        """,
    )
    master, worker = project.events("users")
    assert (master["value"], worker["value"]) == ([master["pid"]], [worker["pid"]])


def test_sentry_gets_each_failure_with_its_own_tags_and_breadcrumbs(project, cook):
    jids = {how: project.push("jobs.act", how) for how in ("crash", "succeed", "discard", "fail")}
    jids["hang"] = project.push("jobs.hang")
    cook("Sentry", SENTRY + OUTCOMES)
    reports = [
        (
            event["exception"]["values"][-1]["type"],
            event["tags"]["jid"],
            [crumb["message"] for crumb in event["breadcrumbs"]["values"]],
        )
        for event in project.values("sent")
        if "exception" in event
    ]
    assert reports == [("ValueError", jids["fail"], ["fail"]), ("JobTimeout", jids["hang"], ["hang"])]
    assert any(jids["crash"] in str(event.get("logentry")) for event in project.values("sent"))


def test_opentelemetry_spans_follow_a_job_from_its_producer(project, cook):
    project.push("jobs.produce")
    cook("OpenTelemetry", OPENTELEMETRY + OUTCOMES)
    producer, *spans = project.values("span")
    assert producer["name"] == "jobs.produce"
    assert {span["parent_id"] for span in spans} == {producer["context"]["span_id"]}
    statuses = {span["attributes"]["how"]: span["status"]["status_code"] for span in spans}
    assert statuses == {"succeed": "UNSET", "discard": "UNSET", "fail": "ERROR", "hang": "ERROR"}


def push_overlapping(project, meta=lambda name: {}):
    jobs = {"a": "on_a_thread", "b": "on_the_loop", "c": "on_a_thread", "d": "on_the_loop"}
    return {name: project.push(f"jobs.{job}", name, meta=meta(name)) for name, job in jobs.items()}


def test_overlapping_jobs_have_their_own_sqlalchemy_sessions(project, cook):
    push_overlapping(project)
    setup = """
        def leave_a_mark(name):
            session.info.setdefault("marks", []).append(name)
            session.connection().info.setdefault("marks", []).append(name)
            note("marks", [session.info["marks"], session.connection().info["marks"]])

        app.on_worker_stop(lambda: note("borrowed", engine.pool.checkedout()))
    """
    cook("SQLAlchemy", textwrap.dedent(setup) + OVERLAPPING, *MANY_AT_ONCE)
    assert sorted(project.values("marks")[4:]) == [[[name] * 2] * 2 for name in "abcd"]
    assert project.values("borrowed") == [0]


def test_overlapping_jobs_have_their_own_sentry_tags_breadcrumbs_and_traces(project, cook):
    jids = push_overlapping(project)
    cook("Sentry", SENTRY + OVERLAPPING, *MANY_AT_ONCE)
    events = {each["exception"]["values"][-1]["value"]: each for each in project.values("sent") if "exception" in each}
    assert {name: event["tags"]["jid"] for name, event in events.items()} == jids
    for name, event in events.items():
        assert [tag for tag in event["tags"] if tag.startswith("mark")] == [f"mark {name}"]
        assert [crumb["message"] for crumb in event["breadcrumbs"]["values"]] == [name] * 2
    assert len({event["contexts"]["trace"]["trace_id"] for event in events.values()}) == 4


def test_overlapping_jobs_have_their_own_opentelemetry_spans(project, cook):
    jids = push_overlapping(project, lambda name: {"traceparent": f"00-{name * 32}-{name * 16}-01"})
    master = cook("OpenTelemetry", OPENTELEMETRY + OVERLAPPING, *MANY_AT_ONCE)
    spans = {span["attributes"]["how"]: span for span in project.values("span")}
    assert {name: span["attributes"]["messaging.message.id"] for name, span in spans.items()} == jids
    for name, span in spans.items():
        assert (span["context"]["trace_id"], span["parent_id"]) == (f"0x{name * 32}", f"0x{name * 16}")
        assert [event["name"] for event in span["events"]] == [name, name, "exception"]
    assert "Failed to detach context" not in master.log
