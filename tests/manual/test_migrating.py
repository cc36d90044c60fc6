"""What docs/migrating.md says stands in for Sidekiq Pro's three ways to fetch."""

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
