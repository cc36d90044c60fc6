import pytest

from harness.waiting import wait_for

SOURCE = """
@app.job(result_ttl=60)
def square(number: int) -> int:
    note("square", number)
    return number * number

@app.job(result_ttl=60)
async def async_square(number: int) -> int:
    await asyncio.sleep(0)
    return number * number

@app.job(retries=0)
def fail():
    raise ValueError("no")

@app.job
def discard():
    raise Discard("not wanted")

@app.job
def report(label):
    batch = current_job().batch
    status = batch.status()
    counts = [status.total, status.succeeded, status.failed, status.skipped]
    note("callback", {"label": label, "state": status.state, "counts": counts, "results": list(batch.results())})
"""

HOOK = """
@app.on_finish
def finished(job, outcome):
    note("finish", [job.name.removeprefix("jobs."), outcome])
"""

KINDS = {"one at a time": (), "many at once": ("--threads", 3, "--coroutines", 3)}


@pytest.fixture(params=["one at a time", pytest.param("many at once", marks=pytest.mark.long)])
def flags(request):
    return KINDS[request.param]


def callbacks(jobs):
    return {"then": jobs.report.bind("then"), "on_failure": jobs.report.bind("on_failure")}


def labels(project):
    return [each["label"] for each in project.values("callback")]


def stop_when_drained(project, master):
    wait_for(lambda: not project.queued() and not project.working(), "the queue to drain")
    assert master.stop() == 0
