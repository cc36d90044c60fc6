"""An earlier release leaves a job in every place, and the working tree is then held to finishing each."""

from decimal import Decimal

import pytest

from forkfetch import JobFailed
from forkfetch.admin import Admin
from forkfetch.protocol import notes
from harness.waiting import wait_for
from tests.support.state import make_due, waiting
from tests.upgrading.conftest import installed

# Every release imports this.
JOBS = """
    from decimal import Decimal

    def work(label: str, amount: int = 1) -> Decimal:
        if label.startswith(("retrying", "dead")) and not (HERE / "gate-open").exists():
            raise Retry(0) if label.startswith("dead") and current_job().attempt == 1 else ValueError(label)
        (gated if label.startswith("running") else quick)(label)
        return Decimal(2 * amount)

    def job(name, **options):
        return app.job(work, name=name, backoff=lambda *_: 600, retries=1, **options)

    plain = job("plain")
    kept = job("kept", result_ttl=600)
    only = job("only", result_ttl=600, unique=Unique(key="label"))
    limited = job("limited", result_ttl=600, unique=Unique(key="label"), limits=[Concurrency(1), Rate(100, per=1)])
    until_start = job("until_start", unique=Unique("until_executing", key="label"))
    while_running = job("while_running", unique=Unique("while_executing", key="label"))
    daily = job("daily", unique=Unique("until_expired", key="label", ttl=86400))
    latest = job("latest", result_ttl=600, unique=Unique(key="amount", on_conflict="replace"))
    hourly = job("hourly", limits=[Rate(1, per=3600)])
    app.cron("* * * * * *", name="tick", queue="ticks")(lambda: None)

    def add_note(jid, note):
        '''As Django's backend does.'''
        from forkfetch.store import notes
        app._client.pool.use(notes.add, jid, note)

    IN_ORDER = [f"in order {number}" for number in range(300)]

    def first_jobs():
        calls = {
            "succeeded": only, "retrying": only, "dead": only, "dead and plain": plain, "daily": daily,
            "hourly": hourly, "scheduled": only.using(delay=600), "replaced": latest.using(delay=600),
            "queued": only.using(queue="later", meta={"markup": "<b>"}), "paused": kept.using(queue="paused"),
            "not started": until_start.using(queue="later"), "cancelled": kept.using(queue="later"),
        }
        jids = {label: call.enqueue(label, amount=7).jid for label, call in calls.items()}
        for label in ("succeeded", "queued", "dead"):
            add_note(jids[label], b"first")
            add_note(jids[label], label.encode())
        assert app.handle(jids["cancelled"]).cancel()
        for number, label in enumerate(IN_ORDER):
            (plain, kept, only)[number % 3].using(queue="ordered").enqueue(label)
        return jids

    def running_jobs():
        calls = {"running": limited, "running alone": while_running, "running and plain": plain}
        return {label: call.enqueue(label).jid for label, call in calls.items()}
"""

JOBS_OF_FORMAT_2 = """
    fair = job("fair", result_ttl=600, fair_by="amount", queue="lanes")
    debounced = job("debounced", result_ttl=600, unique=Debounce(600, key="amount", max_wait=1200))
    shared = job("shared", result_ttl=600, limits=[Concurrency(1)])
    app.on_finish(lambda job, outcome: note("finish", [*job.args[:1], outcome]) if job.name != "jobs.noop" else None)

    @app.job(backoff=lambda *_: 600)
    def resumes(label):
        note("resumed", [label, current_job().resume_from])
        current_job().checkpoint({"page": label})
        work(label)

    @app.job
    def adds(label):
        current_job().batch.add([kept.using(queue="later").bind("inner member")], then=kept.bind("inner callback"))
        quick(label)

    @app.job
    def report(label):
        batch = current_job().batch
        note("report", [label, batch.status().succeeded, batch.status().failed, list(map(str, batch.results()))])

    def first_jobs_of_format_2():
        later = kept.using(queue="later")
        members = [kept.bind("member 0", 1), later.bind("member 1", 2), only.using(delay=600).bind("member 2", 3)]
        app.batch([*members, adds.bind("adds")], then=report.using(priority=1, jid="callback").bind("batch"), id="open")
        member = plain.using(queue="later").bind("cancelled member")
        app.batch([member], on_failure=report.bind("failure"), id="failing")
        app.batch([kept.bind("finished member", 4)], id="finished")
        steps = [later.bind("step 0", 5), only.using(priority=2).bind("step 1", 6)]
        app.chain(*steps, kept.using(jid="step").bind("step 2"), then=report.bind("chain"), id="chain")
        for label, key in ("a1", 1), ("a2", 1), ("b1", 2), ("b2", 2):
            fair.enqueue(label, key)
        plain.using(queue="lanes", priority=5).enqueue("urgent")
        assert kept.using(queue="lanes", priority=-1).enqueue("cancelled in a lane").cancel()
        app.schedule("sync", only.using(queue="synced", priority=3).bind("synced"), every=3600)

        deep, filler = kept.using(queue="deep"), noop.using(queue="deep")
        filler.enqueue_many([()] * 600)
        withdrawn = deep.enqueue("withdrawn"), plain.using(queue="deep", jid="again").enqueue("withdrawn by name")
        filler.enqueue_many([()] * 600)
        assert all(handle.cancel() for handle in withdrawn)
        calls = {
            "named again": plain.using(queue="deep", jid="again"), "named": later.using(jid='a "b" | <c> é'),
            "expired": later.using(expires=0.01), "debounced": debounced, "retrying from a checkpoint": resumes,
        }
        return {"withdrawn": withdrawn[0].jid, **{label: call.enqueue(label).jid for label, call in calls.items()}}

    def running_jobs_of_format_2():
        calls = {"running in a thread": shared, "running from a checkpoint": resumes, "running and cancelled": kept}
        return {label: call.using(queue="threads").enqueue(label).jid for label, call in calls.items()}
"""

DEAD_IN_HISTORY = "__import__('forkfetch.admin').admin.Admin().stats('1h').total.dead"
QUEUES = "default,later,ordered,lanes,deep,threads,paused"


def has_done(project, *labels):
    return set(labels) <= set(project.values("done"))


class Scenario:
    """`leave` ends with the earlier release's masters killed."""

    def __init__(self, project, stored_format):
        self.project = project
        self.is_format_2 = stored_format == 2
        self.old = installed(project, stored_format)
        self.jobs = project.define(JOBS + (JOBS_OF_FORMAT_2 if self.is_format_2 else ""))
        self.jids = {}

    def enqueue(self, stage):
        both = f"{stage}() | {stage}_of_format_2()" if self.is_format_2 else f"{stage}()"
        self.jids |= self.old.evaluate(both)

    def leave(self):
        project, old = self.project, self.old
        project.redis.sadd("forkfetch:paused", "paused")
        masters = [old.start("--queues", "default,paused", "--prefetch", 1, workers=4, ttl=1)]
        if self.is_format_2:
            masters.append(old.start("--queues", "threads", "--threads", 4, ttl=1))
        self.enqueue("first_jobs")
        project.wait_for_stored("dead", 2)
        wait_for(lambda: project.redis.zcard("retry") == 1 + self.is_format_2, "the retries")
        wait_for(lambda: not project.queued() and project.queued("ticks"), "an empty queue, and a tick")
        self.enqueue("running_jobs")
        project.wait_for("start", 6 if self.is_format_2 else 3)
        self.jids["waiting"] = old.evaluate("limited.enqueue('waiting').jid")
        wait_for(lambda: waiting(project) == 1, "a waiter")
        if self.is_format_2:
            self.jids["waiting in a lane"] = old.evaluate("shared.using(priority=1).enqueue('waiting in a lane').jid")
            wait_for(lambda: waiting(project) == 2, "a waiter in a lane")
            wait_for(lambda: self.old.evaluate(DEAD_IN_HISTORY) == 2, "the history")
        for master in masters:
            master.kill_tree()
        if self.is_format_2:
            assert old.evaluate(f"app.handle({self.jids['running and cancelled']!r}).cancel(running=True)")
            assert project.redis.zcard("forkfetch:withdrawn") == 2
        self.ticks = project.redis.llen("queue:ticks")
        return self

    def recover(self, new):
        """A master that runs no job migrates the data, if need be, and recovers the killed masters."""
        master = new.start("--queues", "spare")
        master.wait_for_log("Re-queued")
        wait_for(lambda: self.project.redis.hlen("forkfetch:registry") == 1, "the dead masters' recovery")
        assert master.stop() == 0
        assert "ERROR" not in master.log
        return master.log

    def handle(self, label):
        return self.jobs.app.handle(self.jids[label])

    def check_the_stored_jobs(self):
        """Once the data is migrated, and before any of its jobs has run."""
        jobs, jids = self.jobs, self.jids
        for label in ("succeeded", "retrying", "dead", "scheduled", "queued", "cancelled"):
            assert self.handle(label).status() == label
        assert self.handle("succeeded").result(0) == Decimal(14)
        with pytest.raises(JobFailed, match="is dead: ValueError: dead"):
            self.handle("dead").result(0)
        self.check_notes(lasting=["queued"])
        holders = {
            "retrying": jobs.only, "scheduled": jobs.only, "queued": jobs.only, "running": jobs.limited,
            "waiting": jobs.limited, "not started": jobs.until_start, "daily": jobs.daily,
        }  # fmt: skip
        for label, job in holders.items():
            handle = job.enqueue(label)
            assert (handle.duplicate, handle.jid) == (True, jids[label]), label
        with Admin(self.project.url, namespace=self.project.namespace or None) as admin:
            locks = {lock.jid: lock for lock in admin.locks()}
            assert (locks[jids["queued"]].name, locks[jids["queued"]].type) == ("only", "until_executed")
            assert not self.is_format_2 or locks[jids["queued"]].arguments == '"queued", amount=7'
            assert 86000 < locks[jids["daily"]].expires_in <= 86400
            assert admin.stats("1h").total.dead == (2 if self.is_format_2 else 0)
        if self.is_format_2:
            assert self.handle("withdrawn").status() == "cancelled"
            assert jobs.kept.using(jid=jids["named"]).enqueue("named twice").duplicate
            assert list(jobs.app.find_batch("finished").results()) == [Decimal(8)]
            assert jobs.app.find_batch("open").status().pending == 3
            assert self.project.redis.zcard("forkfetch:tombstones") == 2

    def check_notes(self, lasting):
        for label in ("succeeded", "queued", "dead"):
            assert self.jobs.app._client.pool.use(notes.read, self.jids[label]) == [b"first", label.encode()]
            lifetime = self.project.redis.ttl(f"forkfetch:notes:{self.jids[label]}")
            assert lifetime == -1 if label in lasting else 0 < lifetime <= 600

    def finish(self, new):
        """Runs everything on the working tree, and checks what ran."""
        project, jobs = self.project, self.jobs
        jobs.latest.enqueue("replacement", 7)
        assert self.handle("replaced").status() == "cancelled"
        jobs.hourly.enqueue("over the rate")
        if self.is_format_2:
            jobs.debounced.enqueue("debounced again")
            assert self.handle("debounced").status() == "cancelled"
            assert jobs.app.find_batch("failing").cancel()
        with Admin(project.url, namespace=project.namespace or None) as admin:
            assert admin.retry(admin.jobs(state="dead")).done == 2
            assert not self.is_format_2 or admin.run_schedule("sync")
        project.open_gate()
        for key in ("schedule", "retry"):
            make_due(project, key)

        master = new.start("--queues", f"{QUEUES},synced", "--reaper-interval", 0.2)
        expected = self.expected_runs()
        wait_for(lambda: has_done(project, *expected), "every job")
        assert project.redis.llen("queue:paused") == 1
        project.redis.delete("forkfetch:paused")
        assert self.handle("paused").result(30) == Decimal(14)
        wait_for(lambda: project.redis.llen("queue:ticks") > self.ticks, "a tick")
        if self.is_format_2:
            project.wait_for("report", 3)
        wait_for(lambda: not any(map(project.queued, QUEUES.split(","))) and not project.working(), "the rest")
        assert master.stop() == 0

        done = project.values("done")
        assert sorted(done) == sorted([*expected, "paused"])
        assert [label for label in done if label.startswith("in order")] == jobs.IN_ORDER
        assert waiting(project) == 1, "the rate's hour was spent before the upgrade"
        assert project.stored("dead") == project.stored("retry") == project.stored("schedule") == []
        for label in ("retrying", "dead", "scheduled", "queued", "running", "waiting"):
            assert self.handle(label).result(0) == Decimal(2 if label in ("running", "waiting") else 14)
        self.check_notes(lasting=[])
        assert "as cancelled" not in master.log and "Traceback" not in master.log
        if self.is_format_2:
            self.check_workflows(done)
        self.check_that_no_old_key_is_left()

    def expected_runs(self):
        never = {"cancelled", "replaced", "paused", "withdrawn", "expired", "debounced", "running and cancelled"}
        labels = [*(set(self.jids) - never), *self.jobs.IN_ORDER, "replacement"]
        if self.is_format_2:
            labels += [f"{kind} {number}" for kind in ("member", "step") for number in range(3)]
            labels += ["adds", "inner member", "inner callback", "finished member", "debounced again", "synced"]
            labels += ["urgent", "a1", "a2", "b1", "b2"]
        return labels

    def check_workflows(self, done):
        project = self.project
        in_lanes = ["urgent", "a1", "b1", "a2", "b2"]
        assert [label for label in done if label in in_lanes] == in_lanes
        assert sorted(project.values("report")) == [
            ["batch", 5, 0, ["2", "4", "6", "2"]], ["chain", 3, 0, ["10", "12", "2"]], ["failure", 0, 1, []],
        ]  # fmt: skip
        for label in ("retrying from a checkpoint", "running from a checkpoint"):
            assert [value for name, value in project.values("resumed") if name == label] == [None, {"page": label}]
        endings = {"expired": "expired", "running and cancelled": "cancelled", "named": "succeeded"}
        assert {label: self.handle(label).status() for label in endings} == endings
        endings |= dict.fromkeys(("cancelled", "cancelled in a lane", "withdrawn"), "cancelled")
        for ending in (*endings.items(), ("queued", "succeeded")):
            assert project.values("finish").count(list(ending)) == 1, ending

    def check_that_no_old_key_is_left(self):
        """What is left is the waiter of the hourly rate, the daily lock and the schedules."""
        kinds = {key.removeprefix("forkfetch:").partition(":")[0] for key in self.project.leftovers()}
        of_limits = {"limit", "limits", "limit-versions", "permits", "waiting", "waiting-counts", "waiting-queues"}
        assert kinds <= {*of_limits, "unique", "unique-locks", "schedule"}
        assert len(self.project.redis.keys("forkfetch:unique:*")) == 1
        assert self.project.redis.keys("forkfetch:permits:concurrency*") == []
