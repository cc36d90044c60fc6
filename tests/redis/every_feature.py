"""One pass through all that writes to Redis, for servers and users that may refuse some of it."""

from forkfetch.admin import Admin
from harness.waiting import wait_for

_SOURCE = """
@app.job(result_ttl=60, unique=Unique(), limits=[Concurrency(1), Rate(50, per=1)], backoff=lambda *_: 0)
def double(n):
    if current_job().resume_from is None:
        current_job().checkpoint(n)
        raise Retry()
    return 2 * current_job().resume_from

@app.job(result_ttl=60, fair_by="tenant", priority=3, expires=60, limits=[Concurrency(1)])
async def fair(tenant):
    await asyncio.sleep(0.01)
    return tenant

@app.job(unique=Debounce(0.01))
def debounced():
    note("debounced")

@app.job(retries=0, result_ttl=60)
def fail():
    raise ValueError("no")

@app.job
def crash():
    if not (HERE / "crashed").exists():
        (HERE / "crashed").touch()
        os._exit(1)
    note("survived")

@app.every(0.2)
def tick():
    note("tick")

app.on_finish(lambda job, outcome: note("finished", outcome))
"""


def use_every_feature(project, *flags):
    jobs = project.define(_SOURCE)
    master = project.start("--reaper-interval", 0.2, *flags, workers=2)
    jobs.crash.enqueue(), jobs.debounced.enqueue()
    jobs.app.schedule("sync", jobs.quick.bind("scheduled"), every=0.2)
    assert jobs.double.using(delay=0.01).enqueue(21).result(timeout=30) == 42
    batch = jobs.app.batch([jobs.fair.bind(tenant) for tenant in "abab"], then=jobs.quick.bind("then"))
    chain = jobs.app.chain(jobs.double.bind(1), jobs.double.bind(2))
    assert batch.wait(timeout=30).state == chain.wait(timeout=30).state == "succeeded"
    assert (list(batch.results()), list(chain.results())) == (list("abab"), [2, 4])
    running = jobs.gated.using(jid="own").enqueue()
    project.wait_for("start")
    assert running.cancel(running=True)
    failed = jobs.fail.enqueue()
    wait_for(lambda: {"dead", "cancelled"} <= set(project.values("finished")), "the hook jobs")
    wait_for(lambda: {"scheduled", "then"} <= set(project.values("done")), "the schedule and the callback")
    for event in ("tick", "debounced", "survived"):
        project.wait_for(event)
    with Admin(project.url, namespace=project.namespace or None) as admin:
        assert [job.jid for job in admin.jobs("dead")] == [failed.jid]
        assert admin.delete(admin.jobs("dead")).done == 1
        assert admin.pause("default") and admin.resume("default")
        assert [each.message for each in admin.doctor() if each.level == "problem"] == []
        wait_for(lambda: (total := admin.stats("1h").total).crashed and total.succeeded, "the history")
    assert master.stop() == 0
    assert "Redis" not in "".join(line for line in master.log.splitlines() if " INFO " not in line)
