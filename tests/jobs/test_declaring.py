"""Mistakes in declaring jobs show at once, and need no Redis to show."""

import functools
import math
from datetime import datetime, timezone

import pytest

from forkfetch import App, ConfigError, EnqueueError, Requeue, Retry, current_job


def double(n):
    """Twice n."""
    return 2 * n


def test_a_job_is_still_its_function():
    job = App().job(double)
    assert (job(2), job.name, job.queue, job.__doc__) == (4, f"{__name__}.double", "default", "Twice n.")


def test_using_leaves_the_job_as_it_was():
    job = App().job(queue="mail")(double)
    assert (job.using(queue=" slow ").queue, job.queue) == ("slow", "mail")


def test_two_jobs_cannot_share_a_name():
    app = App()
    app.job(double, name="a")
    with pytest.raises(ConfigError, match="Two jobs are named 'a'"):
        app.job(lambda: None, name="a")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"max_retries": 3}, "no option 'max_retries'"),
        ({"name": " "}, "name must be"),
        ({"queue": "a,b"}, "cannot name a queue"),
        ({"retries": -1}, "retries must be 0 or more"),
        ({"retries": False}, "retries must be a whole number"),
        ({"backoff": 10}, "backoff must be a function"),
        ({"timeout": 0}, "timeout must be more than 0"),
        ({"timeout": "30"}, "timeout must be seconds"),
        ({"result_ttl": math.nan}, "result_ttl must be"),
        ({"unique": True}, "unique must be a Unique"),
        ({"limits": 1}, "limits must be a list"),
    ],
)
def test_a_bad_option_raises_at_decoration(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        App().job(**options)(double)


def test_what_cannot_be_a_job_is_refused():
    def generator():
        yield

    with pytest.raises(TypeError, match="is a generator"):
        App().job(generator)
    with pytest.raises(TypeError, match=r"@app.job\(name='mail'\)"):
        App().job("mail")
    with pytest.raises(TypeError, match="no name of its own"):
        App().job(functools.partial(double, 2))


@pytest.mark.parametrize("kind", ["on_enqueue", "before_fork"])
def test_hooks_that_nothing_could_await_refuse_async_functions(kind):
    async def hook(*_): ...

    with pytest.raises(TypeError, match="plain function"):
        getattr(App(), kind)(hook)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"at": datetime(2030, 1, 1)}, "time zone"),
        ({"at": 1900000000}, "must be a datetime"),
        ({"at": datetime.now(timezone.utc), "delay": 1}, "not both"),
        ({"delay": -1}, "0 or more"),
        ({"delay": math.inf}, "at most 100 years"),
    ],
)
def test_a_bad_time_is_refused(options, complaint):
    with pytest.raises(ValueError, match=complaint):
        App().job(double).using(**options)


@pytest.mark.parametrize("kind", [Retry, Requeue])
def test_a_bad_delay_fails_in_the_job_that_gives_it(kind):
    with pytest.raises(TypeError, match="delay must be seconds"):
        kind(delay="soon")


def test_current_job_raises_in_a_plain_call():
    with pytest.raises(RuntimeError, match="only while a worker runs a job"):
        App().job(current_job)()


def test_settings_are_fixed_at_first_use(tmp_path):
    app = App()
    app.configure(redis_url=f"unix://{tmp_path}/no.sock")
    with pytest.raises(EnqueueError, match="Nothing was enqueued"):
        app.job(double).enqueue(1)
    with pytest.raises(ConfigError, match="already used Redis"):
        app.configure(max_dead=5)
