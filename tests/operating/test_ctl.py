"""The forkfetchctl command."""

import json
import os
import pty
import re
import signal
import subprocess
import time

import click
import pytest

from harness.fleet import COMMAND
from harness.waiting import wait_for
from tests.support.stock import STEERING, failed, store

CTL = COMMAND.with_name("forkfetchctl")
LINES = '{"name": "a", "args": [1, "é"]}\n{"name": "b", "kwargs": {"n": 1.50}, "queue": "mail", "retries": 2}\n'


def rows(result):
    return [re.split(" {2,}", line.strip()) for line in click.unstyle(result.stdout).splitlines()]


def test_a_job_is_enqueued_dies_is_read_and_is_retried_without_the_apps_code(project, ctl):
    project.define("""
        @app.job(retries=0)
        def fragile(n, *, unit):
            if not (HERE / "gate-open").exists():
                raise KeyError(unit)
            note("done", n)
    """)
    made = project.run(CTL, "enqueue", "jobs.fragile", "--args", "[7]", "--kwargs", '{"unit": "kg"}', "--json")
    (jid,) = json.loads(made.stdout)["jids"]
    project.start()
    project.wait_for_stored("dead")
    row = rows(ctl("jobs"))[1]
    assert row[:4] + row[5:] == [jid, "dead", "default", "jobs.fragile", '7, unit="kg"', "KeyError: 'kg'"]
    assert "raise KeyError(unit)" in ctl("jobs", jid).stdout
    (shown,) = json.loads(ctl("--json", "jobs", jid).stdout)
    assert (shown["args"], shown["kwargs"], shown["failures"]) == ([7], {"unit": "kg"}, 1)
    project.open_gate()
    assert ctl("retry", jid).stdout == "Queued 1 job.\n"
    assert project.wait_for("done")[0]["value"] == 7
    assert "No job has the jid" in ctl("jobs", "0" * 24, status=1).stderr

    running = project.push("jobs.gated", None, "never")
    wait_for(lambda: running in ctl("status").stdout)
    assert "already running" in ctl("delete", running, status=1).stdout


@pytest.mark.single_server
def test_status_shows_depth_age_and_totals(project, ctl):
    project.push(queue="mail", enqueued_at=(time.time() - 7290) * 1000)
    project.push(queue="mail")
    for key in ("schedule", "retry", "retry", "dead"):
        store(project.redis, key)
    ctl("pause", "mail")
    shown = rows(ctl("status"))
    assert shown[1] == ["mail", "2", "2 h 1 min", "0", "paused, no master serves it"]
    assert shown[-1] == ["1 scheduled, 2 retrying, 1 dead, 0 processed, 0 failed"]
    (queue,) = json.loads(ctl("status", "--json").stdout)["queues"]
    assert queue.pop("latency") == pytest.approx(7290, abs=30)
    assert queue == {"name": "mail", "depth": 2, "waiting": 0, "paused": True, "largest_keys": []}


@pytest.mark.single_server
def test_watch_outlasts_a_restart_of_redis_and_ends_on_ctrl_c(project, server):
    watcher = project.spawn(CTL, "status", "--watch", "--json")
    watcher.wait_for_log('"dead":0')
    server.kill()
    watcher.wait_for_log("Waiting for Redis")
    server.start()
    store(server.client(), "dead")
    watcher.wait_for_log('"dead":1')
    watcher.signal(signal.SIGINT)
    assert watcher.wait() == 0


def test_changing_more_than_one_job_needs_a_yes(project, ctl):
    for name in "aab":
        store(project.redis, "dead", name)
    for answer in ("n\n", "\n", ""):
        assert "Nothing was changed" in ctl("delete", "--state", "dead", "--all", input=answer, status=1).stderr
    assert project.redis.zcard("dead") == 3
    assert "Retry these 2 jobs?" in ctl("retry", "--state", "DEAD", "--name", "a", input="y\n").stderr
    assert json.loads(ctl("delete", "--state", "queued", "--queue", "default", "-y", "--json").stdout)["done"] == 2
    assert [job["class"] for job in project.stored("dead")] == ["b"]
    assert ctl("retry", "--state", "dead", "--name", "a", status=1).stdout == "No job matches.\n"


def test_a_terminal_gets_a_progress_bar(project):
    for _ in range(3):
        store(project.redis, "dead")
    screen, terminal = pty.openpty()
    command = [CTL, "retry", "--state", "dead", "--all", "--yes"]
    subprocess.run(command, env=project.environment(), stderr=terminal, check=True, timeout=60)
    shown = os.read(screen, 10_000)
    os.close(screen), os.close(terminal)
    assert b"3/3" in shown


def test_a_vague_or_malformed_command_changes_nothing(project, ctl):
    jid = store(project.redis, "dead")
    for words, advice in (
        (["delete"], "--state"),
        (["delete", "--all"], "--state"),
        (["delete", "--state", "dead"], "--all"),
        (["delete", "--state", "dead", "--search", ""], "empty"),
        (["delete", jid, "--all"], "not both"),
        (["delete", jid, "--redis-url", " "], "empty"),
        (["status", "--redis-url", "localhost"], "malformed"),
        (["locks", "--release"], "--all"),
        (["enqueue", "a", "--args", "[1,"], "--args must be JSON"),
        (["enqueue", "a", "--args", "7"], "args must be a list"),
        (["enqueue", "a", "--delay", "soon"], "seconds"),
        (["enqueue", "--delay", "5"], "NAME"),
        (["pause", "a,b"], "cannot name a queue"),
    ):
        assert advice in ctl(*words, status=2).stderr, words
    assert project.redis.keys() == [b"dead"]


@pytest.mark.single_server
def test_trouble_with_redis_is_one_line_and_status_3(server, ctl):
    server.client().config_set("requirepass", "other")
    wrong = ctl("status", "--redis-url", server.url.replace("//", "//:s3cret@"), status=3).stderr
    assert "password" in wrong and "s3cret" not in wrong
    server.kill()
    for words in (["doctor"], ["enqueue", "a"]):
        (line,) = ctl(*words, status=3).stderr.splitlines()
        assert "cannot be reached" in line


def test_lines_read_alike_however_they_were_saved(project, ctl, tmp_path):
    for text in (
        LINES,
        "\ufeff" + LINES.replace("\n", "\r\n"),
        "\n \t\n  " + LINES.replace("\n", "  \n\n").rstrip(),
        LINES.replace("\n", "\r"),
        LINES.replace('"name"', '"Class"').replace('"mail"', '" mail "').replace(": 2", ': "2", "at": null'),
    ):
        (tmp_path / "jobs.jsonl").write_bytes(text.encode())
        assert ctl("enqueue", "--file", tmp_path / "jobs.jsonl").stdout == "Enqueued 2 jobs.\n"
        ctl("enqueue", input=text.encode())
        assert [(job["class"], job["args"]) for job in project.queued()] == [("a", [1, "é"])] * 2
        assert [(job["class"], job["retry"]) for job in project.queued("mail")] == [("b", 2)] * 2
        assert b'"kwargs":{"n": 1.50}' in project.redis.lindex("queue:mail", 0)
        project.redis.flushall()


def test_a_bad_line_is_named_by_its_number_and_nothing_is_pushed(project, ctl):
    for line, advice in (
        (b"{'name': 'a'}", "one JSON object a line"),
        (b'[{"name": "a"}]', "one JSON object a line"),
        (b'{"args": []}', "name must be"),
        (b'{"name": "a", "arg": [1]}', "'arg' is not a field"),
        (b'{"name": "a", "args": {"n": 1}}', "args must be a list"),
        (b'{"name": "a", "args": [NaN]}', "one JSON object a line"),
        (b'{"name": "a", "at": "2030-01-31T09:00:00"}', "with its zone"),
        (b'{"name": "a", "at": 1900000000000}', "epoch seconds"),
        (b'{"name": "a", "delay": -1}', "0 or more"),
        (b'{"name": "a", "retries": -1}', "0 or more"),
        (b'{"name": "a", "queue": ""}', "cannot name a queue"),
        (b'{"name": "caf\xe9"}', "not UTF-8"),
        (b'{"name": "a", "args": ' + b"[" * 100_000, "deeper than 100"),
    ):
        complaint = ctl("enqueue", input=LINES.encode() + b"\r\n" + line, status=2).stderr
        assert re.search(f"^line 4: .*{advice}", complaint, re.MULTILINE), complaint
    assert project.redis.keys() == []


def test_enqueue_schedules(project, ctl):
    ctl("enqueue", "a", "--delay", 600)
    ctl("enqueue", "b", "--at", "2090-01-01 01:00:00+01:00")
    times = [at for _, at in project.redis.zrange("schedule", 0, -1, withscores=True)]
    assert times == [pytest.approx(time.time() + 600, abs=30), 3786912000]


def test_a_mistyped_queue_does_not_pass_for_paused(project, ctl, admin):
    project.push(queue="mail")
    assert "Is it 'mail'?" in ctl("pause", "Mail", status=1).stderr
    ctl("pause", "new", "--force")
    assert [(queue.name, queue.paused) for queue in admin.status().queues] == [("mail", False), ("new", True)]
    assert ctl("resume", "new").stdout == "Resumed new.\n"


def test_locks_are_listed_and_released(project, ctl):
    jobs = project.define("@app.job(unique=Unique())\ndef single(n): pass")
    jids = [jobs.single.enqueue(n).jid for n in range(3)]
    assert [row[1:3] for row in rows(ctl("locks"))[1:]] == [[jid, "jobs.single"] for jid in jids]
    assert "There are more" in ctl("locks", "--limit", 2).stderr
    assert ctl("locks", "--release", jids[0]).stdout == "Released 1 lock.\n"
    ctl("locks", "--release", "--all", input="n\n", status=1)
    assert [jobs.single.enqueue(n).duplicate for n in range(3)] == [False, True, True]
    assert ctl("locks", "--release", "--name", "jobs.single", "--yes").stdout == "Released 3 locks.\n"


def test_the_doctor_fails_only_on_a_problem(project, ctl):
    assert "appendonly" in ctl("doctor").stdout
    project.redis.lpush("forkfetch:working:gone:0.1:default", "junk")
    assert "--requeue-orphans" in ctl("doctor", status=1).stdout
    assert ctl("doctor", "--requeue-orphans").stderr == "Re-queued 1 orphaned job.\n"


def test_text_that_the_locale_cannot_spell_is_escaped(project):
    store(project.redis, "dead", "😀")
    assert "\\U0001f600" in project.run(CTL, "jobs", env={"PYTHONIOENCODING": "latin-1"}).stdout


def test_stored_text_cannot_steer_the_terminal(project, ctl):
    store(project.redis, "dead", STEERING, STEERING, kwargs={STEERING: 1}, jid=STEERING, **failed(STEERING))
    project.redis.zadd("retry", {STEERING.encode() + b"\xff": float("inf")})
    project.push(STEERING, queue=STEERING)
    listed = json.loads(ctl("jobs", "--json").stdout)
    assert [job["name"] for job in listed] == [STEERING, "(unreadable)", STEERING]
    jids = [job["jid"] for job in listed]
    for words, status in ((["status"], 0), (["jobs"], 0), (["jobs", *jids], 0), (["doctor"], 1)):
        for form in ([], ["--json"]):
            output = re.sub(r"\x1b\[\d+m", "", ctl(*words, *form, status=status).stdout)
            assert "forged" in output
            assert not re.search("[\x1b\x9b\u202e\r]|^forged", output, re.MULTILINE), words
    assert ctl("delete", *jids, "--yes").stdout == "Deleted 3 jobs.\n"
