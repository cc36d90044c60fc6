"""Following docs/migrating.md: moving over from a real Celery, and the stand-ins for Sidekiq Pro's ways to fetch."""

import json
import sys

import pytest

from tests.support.manual import FENCED, python_in, section

# Without this a master on the same host would see that the other's process is gone, and need no heartbeat or name.
ON_ANOTHER_HOST = """
from forkfetch.system import portable
if os.environ.get("ANOTHER_HOST"):
    portable.pid_space = lambda: None
"""


def test_super_fetch_is_the_default_any_master_recovers_a_dead_ones_job(project):
    jobs = project.define(ON_ANOTHER_HOST)
    first = project.start()
    jobs.gated.enqueue("a")
    project.wait_for("start")
    first.kill_tree()
    assert [job["args"] for job in project.working()] == [["a"]]
    project.open_gate()
    second = project.start(env={"ANOTHER_HOST": "1"})
    second.wait_for_log("Re-queued 1 orphaned jobs")
    assert [event["value"] for event in project.wait_for("done")] == ["a"]


def test_reliable_fetch_is_name_a_successor_does_not_wait_for_the_heartbeat_to_lapse(project):
    jobs = project.define(ON_ANOTHER_HOST)
    first = project.start("--name", "worker-0", ttl=20)
    jobs.gated.enqueue("a")
    project.wait_for("start")
    first.kill_tree()
    (identity,) = project.redis.hkeys("forkfetch:registry")
    lapses_at = project.redis.time()[0] + project.redis.ttl(identity)
    project.start("--name", "worker-0", ttl=20, env={"ANOTHER_HOST": "1"})
    assert project.wait_for("start", 2)[1]["time"] < lapses_at


def test_timed_fetch_is_timeout_a_hung_job_is_stopped_and_runs_again(project):
    jobs = project.define("""
        @app.job(backoff=lambda attempt, error: 0)
        def hang_once():
            note("start", current_job().attempt)
            try:
                time.sleep(60 if current_job().attempt == 1 else 0)
            finally:
                note("end")
    """)
    project.start("--timeout", 1, workers=2)
    jobs.hang_once.enqueue()
    project.wait_for("end", 2)
    assert [(each["event"], each["value"]) for each in project.events()] == [
        ("start", 1), ("end", None), ("start", 2), ("end", None),
    ]  # fmt: skip


PAYMENTS = """
def pay(order_id, key):
    with open("paid", "a") as paid:
        print(order_id, key, file=paid)
    return 10 * order_id
"""
CELERY_APP = """
import os
from celery import Celery, chain, chord
from celery.exceptions import Ignore

celery = Celery(broker=os.environ["REDIS_URL"], backend=os.environ["REDIS_URL"])

@celery.task
def total(amounts):
    return sum(amounts)

@celery.task
def mark(name):
    open(name, "w").close()

@celery.task
def reserve(order_id):
    if order_id == 1:
        raise Ignore()

import tasks
"""


def with_celery(project, code):
    done = project.run(sys.executable, "-c", f"import json; from old import *; {code}")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "null")


def start_celery(project):
    alone = "--pool", "solo", "--without-mingle", "--without-gossip"
    project.spawn(sys.executable, "-m", "celery", "--app", "old", "worker", *alone)


@pytest.mark.long
def test_after_step_2_a_chord_that_celery_still_has_and_a_new_batch_both_finish(project):
    before = "from celery import shared_task\n@shared_task\ndef charge(order_id): ..."
    for name, code in {"payments.py": PAYMENTS, "old.py": CELERY_APP, "tasks.py": before}.items():
        (project.folder / name).write_text(code)
    waiting = with_celery(project, "print(json.dumps(chord(tasks.charge.s(n) for n in (1, 2))(total.s()).id))")

    for _, code in FENCED.findall(section("migrating.md", "Moving over")):
        (project.folder / code.split()[1].rstrip(",")).write_text(code)  # Each starts by naming its file.
    own = {"FORKFETCH_REDIS_URL": project.url.removesuffix("/0") + "/1"}
    start_celery(project)
    project.start(env=own)
    code = "from jobs import *; batch = app.batch(charge.bind(n) for n in (3, 4)); batch.wait(30)"
    assert project.run(sys.executable, "-c", f"{code}; print(sum(batch.results()))", env=own).stdout == "70\n"
    assert with_celery(project, f"print(celery.AsyncResult({waiting!r}).get(30))") == 30
    orders, keys = zip(*map(str.split, (project.folder / "paid").read_text().splitlines()), strict=True)
    assert sorted(orders) == list("1234") and len(set(keys)) == 4


@pytest.mark.long
def test_celery_runs_nothing_after_a_task_that_is_ignored(project):
    (project.folder / "old.py").write_text(CELERY_APP.replace("import tasks", ""))
    for order_id in (1, 2):
        header = f"chord([reserve.si({order_id}), mark.si('ran-beside-{order_id}')])"
        with_celery(
            project,
            f"{header}(mark.si('ran-callback-{order_id}').on_error(mark.si('ran-on-error')));"
            f"chain(reserve.si({order_id}), mark.si('ran-next-{order_id}'))()",
        )
    start_celery(project)
    with_celery(project, "[total.delay([]).get(30) for _ in range(2)]")  # The second is behind all that those sent.
    ran = sorted(path.name for path in project.folder.glob("ran-*"))
    assert ran == ["ran-beside-1", "ran-beside-2", "ran-callback-2", "ran-next-2"]


def test_the_port_of_ignore_keeps_the_callback_from_running_and_discard_does_not(project):
    port = python_in(section("migrating.md", "Celery's Ignore"))
    jobs = project.define(f"{port}\nis_declined = bool\n@app.job\ndef discard():\n    raise Discard()")
    for name, member in {"port": jobs.reserve.bind(1), "discard": jobs.discard.bind()}.items():
        callbacks = {when: jobs.quick.bind(f"{name} {when}") for when in ("then", "on_failure")}
        jobs.app.batch([member, jobs.quick.bind(f"{name} beside")], **callbacks)
    project.burst()
    assert sorted(project.values("done")) == ["discard beside", "discard then", "port beside", "port on_failure"]
    assert [job["class"] for job in project.stored("dead")] == ["jobs.reserve"]
