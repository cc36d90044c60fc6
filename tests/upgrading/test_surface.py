"""Every released name, signature, flag, route, metric and --json field is still there."""

from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from harness import release
from harness.waiting import wait_for
from tests.support.probe import Probe

SURFACE = Path(__file__).with_name("surface.py")


def test_names_signatures_flags_and_routes(old, new):
    (old_file, *released), (new_file, *current) = (each.python(SURFACE).splitlines() for each in (old, new))
    assert Path(old_file).is_relative_to(release.FOLDER) and not Path(new_file).is_relative_to(release.FOLDER)
    assert {
        "forkfetch.Job.using takes delay by keyword",
        "forkfetch.admin.Admin.page defaults limit to 50",
        "forkfetch.django.tasks.ForkfetchBackend has get_result",
        "forkfetch.ResultTimeout is a TimeoutError",
        "a job has the option result_ttl",
        "forkfetch --max-jobs takes 1",
        "forkfetchctl retry --state may be dead",
        "pytest11 has forkfetch_jobs",
        "the dashboard serves POST /locks/release",
    } <= set(released)
    assert set(released) - set(current) == set()


def test_probes_and_metrics(project, old, new):
    project.define()

    def served(version):
        probe = Probe()
        master = version.start(*probe.flags)
        probe.wait_for("/readyz", 200)
        probe.wait_for("/livez", 200)
        families = list(text_string_to_metric_families(probe.get("/metrics")[1]))
        assert master.stop() == 0
        return {
            (family.type, each.name, *sorted(each.labels.items())) for family in families for each in family.samples
        }

    released = served(old)
    assert ("counter", "forkfetch_jobs_total", ("name", "jobs.noop"), ("outcome", "requeued")) in released
    assert released - served(new) == set()


def fields(value, path=""):
    """The path to each value in a JSON document, and its type."""
    if isinstance(value, dict):
        return {field for name, inner in value.items() for field in fields(inner, f"{path}.{name}")}
    if isinstance(value, list):
        return {field for inner in value for field in fields(inner, f"{path}[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


def test_json_output(project, old, new):
    project.define("""
        @app.job(unique=Unique(ttl=600), retries=0)
        def only(value, fails=False):
            current_job().progress(1, 2)
            1 / 0 if fails else gated()
    """)

    def printed(version):
        project.redis.flushall()
        master = version.start("--name", "named")
        _, running, queued, later = version.evaluate("""[
            only.enqueue("dies", fails=True).jid, only.enqueue("runs").jid,
            only.using(queue="unserved").enqueue("waits").jid, noop.using(delay=600).enqueue().jid,
        ]""")
        wait_for(lambda: any(each["progress"] for each in version.ctl("status")["running"]), "the heartbeat")
        commands = [
            ["status"], ["jobs"], ["jobs", running], ["locks"], ["doctor"], ["pause", "unserved"],
            ["resume", "unserved"], ["enqueue", "jobs.noop", "--queue", "unserved"], ["retry", later],
            ["locks", "--release", queued], ["delete", queued, running, "--yes"],
        ]  # fmt: skip
        found = {field for words in commands for field in fields(version.ctl(*words), words[0])}
        master.kill_tree()
        return found

    released = printed(old)
    assert {"status.running[].progress[]: number", "jobs[].traceback: str", "locks.released: number"} <= released
    assert released - printed(new) == set()
