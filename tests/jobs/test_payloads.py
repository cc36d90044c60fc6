"""Payloads that are too large, too deep, malformed, or another program's."""

import json

import pytest

from forkfetch import EnqueueError
from forkfetch.protocol.payloads import Payload


def nested(depth):
    return json.loads("[" * depth + "]" * depth)


def test_enqueue_refuses_what_is_past_the_stated_limits(project):
    jobs = project.define()
    with pytest.raises(EnqueueError, match=r"limit is 16,777,216.*max_payload_bytes"):
        jobs.noop.enqueue("x" * 50_000_000)
    for too_deep in (lambda: jobs.noop.enqueue(nested(99)), lambda: jobs.noop.enqueue(value=[nested(98), "<"])):
        with pytest.raises(EnqueueError, match=r"deeper than 100 levels.*max_nesting"):
            too_deep()
    assert project.queued() == []
    jobs.noop.enqueue(nested(98))  # The payload and its `args` are two levels.
    jobs.noop.enqueue('\\"' + "[{" * 200)
    assert len(project.queued()) == 2


def test_the_limits_can_be_set_and_bind_other_producers_too(project):
    jobs = project.define(options="max_payload_bytes=1000, max_nesting=150")
    with pytest.raises(EnqueueError, match="limit is 1,000"):
        jobs.quick.enqueue("x" * 1000)
    with pytest.raises(EnqueueError, match="limit is 1,000"):
        jobs.quick.enqueue(value="<" * 200)
    jobs.quick.enqueue(nested(148))
    project.push("jobs.quick", nested(149))
    project.push("jobs.quick", "x" * 1000)
    project.push("jobs.quick", kwargs=json.dumps({"value": nested(200)}))
    pushed = project.redis.lrange("queue:default", 0, 2)
    master = project.burst()
    assert project.values("done") == [nested(148)]
    assert sorted(project.redis.zrange("dead", 0, -1)) == sorted(pushed)
    assert "deeper than 150" in master.log and "limit is 1,000" in master.log


def test_a_job_that_was_accepted_is_not_pushed_over_the_limit_by_its_own_errors(project):
    jobs = project.define(
        """
        @app.job(backoff=lambda attempt, error: 0)
        def flaky(padding):
            if current_job().attempt < 3:
                raise ValueError("y" * 5000)
            note("done")
        """,
        options="max_payload_bytes=1000",
    )
    jobs.flaky.enqueue("x" * 820)
    project.burst()
    assert len(project.events("done")) == 1


def test_what_is_not_a_job_is_buried_with_its_bytes_and_the_jobs_around_it_run(project):
    jobs = project.define()
    junk = [
        b"", b"not json", b"\xff\xfe", b"[1]", b"null", b'{"args":[]}', b'{"class":7,"args":[]}', b'{"class":""}',
        b'{"class":"jobs.quick","args":[1]', b'{"class":"jobs.quick","args":{"a":1}}',
        b'{"class":"jobs.quick","args":[NaN]}', b'{"class":"jobs.quick","args":[1e999]}',
        b'{"class":"jobs.quick","args":["\\ud800"]}', b'{"class":"jobs.quick","args":["\xff"]}',
        b'{"class":"jobs.quick","args":[],"kwargs":[1]}', b'{"class":"jobs.quick","args":[],"kwargs":"text"}',
        b'{"class":"jobs.quick","args":' + b"[" * 1_000_000,
    ]  # fmt: skip
    for position, text in enumerate(junk):
        project.redis.lpush("queue:default", text)
        jobs.quick.enqueue(position)
    project.burst()
    assert project.values("done") == list(range(len(junk)))
    assert sorted(project.redis.zrange("dead", 0, -1)) == sorted(junk)
    assert len({event["pid"] for event in project.events()}) == 1


def test_fields_of_the_wrong_type_read_as_absent(project):
    project.define("""
        @app.job(retries=1, backoff=lambda attempt, error: 0)
        def fails():
            note("run", [current_job().attempt, current_job().meta])
            raise ValueError
    """)
    fields = ["jid", "retry", "retry_count", "retry_for", "retry_queue", "failed_at", "meta", "crashes", "result_ttl"]
    fields += ["unique_lock", "waiting_on", "killed_for_timeout", "dead"]
    project.push("jobs.fails", **{name: [1] for name in fields})
    project.burst()
    assert project.values("run") == [[1, {}], [2, {}]]
    assert len(project.stored("dead")) == 1


def test_arguments_that_do_not_fit_this_workers_code_are_an_ordinary_failure(project):
    project.define("""
        @app.job
        def typed(count: int): ...
    """)
    project.push("jobs.typed", "seven")
    project.push("jobs.typed", 1, 2)
    project.burst()
    messages = sorted(job["error_message"] for job in project.stored("retry"))
    assert "Argument 'count' of jobs.typed does not match" in messages[0]
    assert "takes 1 positional argument but 2 were given" in messages[1]


def test_unknown_fields_survive_a_failure_byte_for_byte(project):
    project.define()
    odd = b'{"big": 123456789012345678901234567890, "float": 1.0e+20, "empty": [], "text": "\\u00e9"}'
    project.redis.zadd("schedule", {b'{"class":"Unknown","args":[],"retry":0,"theirs":' + odd + b"}": 1})
    project.burst()
    assert b'"theirs":' + odd in project.redis.zrange("dead", 0, -1)[0]


@pytest.mark.parametrize("written", [b"1798216541.5", b"1798216541500"])
def test_timestamps_are_read_as_seconds_or_milliseconds(written):
    assert Payload(b'{"class":"a","created_at":%s}' % written).timestamp("created_at") == 1798216541.5
