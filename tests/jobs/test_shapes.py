"""Decorators, methods, partials and factories: what the direct call takes, enqueue takes, and the body runs."""

import asyncio
import contextlib
import dataclasses
import enum
import functools
import json
import logging
from datetime import date
from uuid import UUID

import pydantic
import pytest
import wrapt

from forkfetch import App, ConfigError, Unique
from forkfetch.testing import capture

ID, DAY = UUID(int=7), date(2026, 3, 1)


class Session:
    def __repr__(self):
        return "session"


def passes(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def prepends(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(Session(), *args, **kwargs)

    return wrapper


def prepends_indirectly(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        args = (Session(), *args)
        return function(*args, **kwargs)

    return wrapper


def prepends_by_name(function):
    @functools.wraps(function)
    def wrapper(order, day=None):
        return function(Session(), order, day)

    return wrapper


class Prepends:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(Session(), *args, **kwargs)


exec("def prepends_unseen(function): return functools.wraps(function)(lambda *a, **k: function(Session(), *a, **k))")


@wrapt.decorator
def prepends_by_wrapt(wrapped, instance, args, kwargs):
    return wrapped(Session(), *args, **kwargs)


@wrapt.decorator
def logs_by_wrapt(wrapped, instance, args, kwargs):
    repr(args)
    return wrapped(*args, **kwargs)


def loads(function):
    @functools.wraps(function)
    def wrapper(order_id: UUID, times: int = 1):
        return function(Session(), order_id.int * len(range(times)))

    return wrapper


def loaded(session: Session, amount: float):
    return repr(amount)


def names(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, session=Session(), **kwargs)

    return wrapper


def names_if_missing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        kwargs.setdefault("session", Session())
        return function(*args, **kwargs)

    return wrapper


def removes(function):
    @functools.wraps(function)
    def wrapper(tenant, *args, dry_run=False, **kwargs):
        return [tenant, dry_run, function(*args, **kwargs)]

    return wrapper


def converts(function):
    @functools.wraps(function)
    def wrapper(text, *args):
        return function(UUID(text), *args)

    return wrapper


def session_first(session: Session, order: "UUID", day: date | None = None):
    return repr((session, order, day))


def unannotated_session_first(session, order: UUID, day: date | None = None):
    return repr((session, order, day))


def session_last(order: UUID, day: date | None = None, *, session: Session):
    return repr((session, order, day))


def no_session(order: UUID, day: date | None = None):
    return repr((order, day))


class Mailer:
    def send(self, order: "UUID", day: date | None = None):
        return repr((type(self), order, day))

    @classmethod
    @prepends_indirectly
    def send_all(session, cls, order: UUID, day: date | None = None):
        return repr((cls, order, day))

    __call__ = send


CALLS = [((ID,), {}), ((ID, DAY), {}), ((ID,), {"day": DAY}), ((), {"order": ID, "day": DAY})]
SHAPES = {
    **{
        f"{decorator.__name__}, {function.__name__}": decorator(function)
        for decorator in (prepends, prepends_indirectly, prepends_by_name, Prepends, globals()["prepends_unseen"])
        for function in (session_first, unannotated_session_first)
    },
    "wrapt": prepends_by_wrapt(session_first),
    "wrapt, reading them": logs_by_wrapt(no_session),
    "by keyword": names(session_last),
    "by keyword if missing": names_if_missing(session_last),
    "stacked": passes(prepends(passes(session_first))),
    "cached": functools.lru_cache(no_session),
    "validated": pydantic.validate_call(no_session),
    "partial": functools.partial(session_first, Session()),
    "partial by keyword": functools.partial(passes(session_last), session=Session()),
    "bound method": Mailer().send,
    "bound and decorated": Mailer.send_all,
    "object": Mailer(),
    "static": staticmethod(no_session),
}


def result_of(function, args=(), kwargs=None, **options):
    app = App()
    job = app.job(function, name="job", result_ttl=60, **options)
    with capture(app) as jobs:
        handle = job.enqueue(*args, **kwargs or {})
        jobs.drain()
        return handle.result(0)


@pytest.mark.parametrize("function", SHAPES.values(), ids=SHAPES)
def test_a_job_gets_what_the_direct_call_does(function):
    for args, kwargs in CALLS:
        assert result_of(function, args, kwargs, unique=Unique()) == function(*args, **kwargs)


@pytest.mark.parametrize(
    ("function", "args", "kwargs"),
    [
        (removes(no_session), ("acme", ID, DAY), {"dry_run": True}),
        (removes(no_session), (str(ID), ID), {"day": DAY}),
        (converts(no_session), (str(ID), DAY), {}),
        (converts(no_session), (ID.hex,), {}),
        (loads(loaded), (ID, 2), {}),
        (pydantic.validate_call(no_session), (str(ID), "2026-03-01"), {}),
    ],
)
def test_a_decorator_may_remove_or_convert_arguments(function, args, kwargs):
    assert result_of(function, args, kwargs) == function(*args, **kwargs)


def test_a_decorator_may_change_the_result():
    def count() -> int:
        return 3

    assert result_of(removes(count), ("acme",)) == ["acme", False, 3]


@pytest.mark.parametrize("function", [passes(no_session), prepends(session_first), names(session_last)])
def test_behind_one_that_only_adds_arguments_calls_are_checked_and_plain_json_is_restored(function):
    job = App().job(function)
    for args, complaint in [((), "missing a required argument: 'order'"), (("7",), "Argument 'order'")]:
        with pytest.raises(TypeError, match=complaint):
            job.bind(*args)
    assert json.loads(bytes(job.bind(ID, DAY)._texts[0])) == [str(ID), str(DAY)]


def test_what_the_decorator_itself_would_refuse_is_refused():
    with pytest.raises(TypeError, match=r"do not fit.*'tenant'"):
        App().job(removes(no_session)).bind()
    with pytest.raises(TypeError, match=r"app\.codec\(Session"):
        App().job(removes(no_session)).bind(Session(), ID)


@pytest.mark.parametrize(
    "function", [prepends(session_first), prepends_by_name(session_first), names_if_missing(session_last)]
)
def test_a_key_is_the_parameter_that_it_names(function):
    app = App()
    job = app.job(function, fair_by="order")
    with capture(app) as jobs:
        for args, kwargs in CALLS:
            job.enqueue(*args, **kwargs)
        assert {each.fair_key for each in jobs.enqueued} == {str(ID)}


def test_a_key_whose_place_is_in_doubt_has_to_be_named():
    app = App()
    job = app.job(prepends_indirectly(session_first), fair_by="order")
    with capture(app) as jobs:
        for args in [(ID,), (ID, DAY)]:
            with pytest.raises(TypeError, match=r"Pass 'order'.*by keyword"):
                job.enqueue(*args)
        job.enqueue(order=ID)
        assert jobs.enqueued[0].fair_key == str(ID)


def test_a_key_may_be_the_decorators_own_parameter_and_one_that_it_may_have_moved_is_warned_of():
    app = App()
    by_tenant = app.job(removes(no_session), name="by_tenant", fair_by="tenant")
    app.job(prepends_indirectly(unannotated_session_first), name="moved", unique=Unique(key="order"))
    by_day = app.job(names_if_missing(session_last), name="kept", fair_by="day")
    with capture(app) as jobs:
        by_tenant.enqueue("acme", ID), by_day.enqueue(order=ID)
        assert [job.fair_key for job in jobs.enqueued] == ["acme", None]
    (warning,) = app._warnings()
    assert warning.startswith("moved has the key 'order' and a decorator that moves")


def test_a_wrapper_without_wraps_is_named_as_the_cause():
    with pytest.raises(TypeError, match=r"functools\.wraps"):
        App().job(without_wraps(no_session)).bind(ID)


def test_a_schedule_may_call_a_function_whose_decorator_supplies_its_argument():
    for decorator in (prepends, prepends_indirectly):
        assert App().cron("@daily")(decorator(lambda session: session))().__class__ is Session


def test_an_annotation_may_name_a_local_import_a_classs_own_enum_or_what_comes_later():
    from decimal import Decimal

    class Report:
        class Format(enum.Enum):
            PDF = "pdf"

        @staticmethod
        def render(format: Format, price: Decimal, later: "list[Later] | None"):
            return repr((format, price, later))

    call = Report.Format.PDF, Decimal(1), [Later(ID)]
    assert result_of(Report.render, call) == repr(call)


@dataclasses.dataclass
class Later:
    id: UUID


methods = App()


@dataclasses.dataclass
class Shop:
    name: str = "shop"

    @methods.job
    def on_instance(self, to="nobody", subject="hello"):
        return [self, to]

    @classmethod
    @methods.job
    def on_class(cls, to="nobody", subject="hello"):
        return [cls, to]

    @methods.job(result_ttl=60)
    def annotated(self: "Shop", to="nobody"):
        return [self.name, to]

    @methods.job(result_ttl=60)
    def grouped(cls, to="nobody"):
        return [cls, to]

    @staticmethod
    @methods.job(result_ttl=60)
    def static(to):
        return to


def test_a_method_is_never_called_with_its_arguments_shifted():
    with capture(methods) as jobs:
        for job in (Shop.on_instance, Shop().on_instance, Shop.on_class, Shop().on_class):
            for call in (job.enqueue, job.bind, job.using(queue="other").enqueue):
                for args, kwargs in [(("a@example.com",), {}), ((), {"to": "a@example.com"})]:
                    with pytest.raises(TypeError, match=r"is a method.*Declare a plain function"):
                        call(*args, **kwargs)
        assert jobs.enqueued == []
    with pytest.raises(TypeError, match="is a method"):
        Shop().on_instance("a@example.com")
    assert Shop.on_class("a@example.com") == [Shop, "a@example.com"]
    with pytest.raises(TypeError, match=r"cannot be a classmethod.*Declare a plain function"):
        App().job(classmethod(no_session))


def test_a_function_in_a_class_that_is_given_all_it_needs_still_runs():
    with capture(methods) as jobs:
        handles = Shop.annotated.enqueue(Shop("tea"), "a"), Shop.grouped.enqueue("Tea"), Shop.static.enqueue("a")
        Shop.on_instance.enqueue(None, "a")
        Shop.on_instance.enqueue("unused", "a", "b")
        assert jobs.drain() == 5
        assert [handle.result(0) for handle in handles] == [["tea", "a"], ["Tea", "nobody"], "a"]
    assert [warning.split()[0] for warning in methods._warnings() if "is a method" in warning] == [
        f"{__name__}.Shop.on_instance", f"{__name__}.Shop.on_class"
    ]  # fmt: skip


def rows():
    yield


async def async_rows():
    yield


async def fetch(): ...


def without_wraps(function):
    def wrapper(*args):
        return function(*args)

    return wrapper


def drops(function):
    @functools.wraps(function)
    def wrapper():
        function()

    return wrapper


def forgets_to_await(function):
    @functools.wraps(function)
    async def wrapper():
        return function()

    return wrapper


class Rows:
    def __call__(self):
        yield


@pytest.mark.filterwarnings("ignore:coroutine 'fetch' was never awaited")
@pytest.mark.parametrize(
    "function",
    [
        passes(rows), passes(async_rows), without_wraps(rows), functools.partial(passes(rows)), Rows(),
        contextlib.contextmanager(rows), contextlib.asynccontextmanager(async_rows), forgets_to_await(async_rows),
        forgets_to_await(fetch), drops(fetch), drops(rows),
    ],
)  # fmt: skip
def test_a_job_whose_body_never_ran_fails_and_says_why(function):
    app = App()
    with capture(app) as jobs:
        app.job(function, name="job").enqueue()
        with pytest.raises(TypeError, match="never ran"):
            jobs.drain()


def test_a_decorator_that_runs_a_generator_or_a_coroutine_is_left_to_it():
    assert result_of(functools.wraps(rows)(lambda: list(rows()))) == [None]
    assert result_of(functools.wraps(fetch)(lambda: asyncio.run(fetch()))) is None


def test_a_job_that_ran_and_returns_a_generator_or_a_function_succeeds_with_a_warning(caplog):
    app = App()
    with capture(app) as jobs, caplog.at_level(logging.WARNING):
        app.job(lambda: rows()).enqueue(), app.job(passes).enqueue(None)
        assert (jobs.drain(), jobs.enqueued, jobs.dead) == (2, [], [])
    assert "returned a generator" in caplog.text and "returned a function" in caplog.text


def test_a_factory_of_jobs_is_told_to_name_them():
    app = App()

    def make():
        return app.job(lambda: None)

    make()
    with pytest.raises(ConfigError, match=r"make\(\) makes a function of that name each time"):
        make()


def test_other_libraries_names_lead_to_their_counterparts():
    app = App()
    job = app.job(no_session)
    for owner, name, counterpart in [
        (job, "delay", r"job\.enqueue"), (job.using(delay=1), "apply_async", r"job\.using"), (job, "s", r"job\.bind"),
        (app, "task", r"@app\.job"), (app.handle("jid"), "get", r"handle\.result"),
    ]:  # fmt: skip
        with pytest.raises(AttributeError, match=f"has no '{name}'. Use {counterpart}"):
            getattr(owner, name)
    job.delay = job.enqueue
    assert job.delay == job.enqueue


WARNED_OF = """
import functools

def traced(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@traced
@app.job
def above(): ...

@(lambda job: lambda: job())
@app.cron("0 3 * * *")
def above_cron(): ...

@(lambda job: job)
@app.job
def only_registered(): ...

def kept(): ...
kept_job = app.job(kept)

@app.job(retries=0)
@traced
def generator():
    yield

@app.job(retries=0)
async def unawaited():
    return asyncio.sleep(0)

@app.cron("*/45 * * * *")
def uneven(): ...

def make_app():
    return App()

def make_job():
    @app.job
    def made(): ...

other = [make_app()]
other[0].job(lambda: None, name="elsewhere")
"""


@pytest.mark.parametrize("flags", [(), ("--no-preload", "--coroutines", 2)], ids=["preloaded", "not preloaded"])
def test_a_master_warns_at_boot_and_a_failure_names_its_cause(project, flags):
    jobs = project.define(WARNED_OF)
    causes = {
        jobs.generator.enqueue().jid: "it is a generator",
        jobs.unawaited.enqueue().jid: "Put `await` before it",
        project.push("elsewhere", retry=0): "It is declared on the App of",
        project.push("jobs.make_job.<locals>.made", retry=0): "inside jobs.make_job(), which this worker",
        project.push("jobs.renamed", retry=0): "jobs is imported, and declares no such job",
        project.push("shop.mail.send", retry=0): "Import its module",
    }
    log = project.burst(*flags).log
    above, above_cron, uneven = (line for line in log.splitlines() if "WARNING master" in line)
    assert "jobs.above has a decorator above @app.job" in above and "Swap them" in above
    assert "jobs.above_cron has a decorator above @app.cron" in above_cron
    assert "jobs.uneven: the cron '*/45 * * * *' does not fire every 45 minutes" in uneven and "@app.every" in uneven
    messages = {job["jid"]: job["error_message"] for job in project.stored("dead")}
    assert [cause for jid, cause in causes.items() if cause not in messages[jid]] == []


def test_a_factory_of_apps_that_is_called_twice_is_named_at_boot():
    def make_app():
        return App()

    served, other = make_app(), make_app()
    other.job(no_session)
    (warning,) = served._warnings()
    assert "no_session will not run here" in warning and "has run twice" in warning and "include" not in warning
