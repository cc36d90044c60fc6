"""The event loop between jobs, and which loop it is."""

import socket
import sys

import pytest

from forkfetch import App, ConfigError, Master

LOOPS = ["asyncio", "uvloop"]
TICKING = """
async def tick():
    while True:
        for gate in HERE.glob("gate-*"):
            gate.unlink()
            note(gate.name)
        await asyncio.sleep(0.005)

@app.job
async def starts():
    global ticking
    ticking = asyncio.create_task(tick())
    note("started")
"""


@pytest.mark.parametrize("loop", LOOPS)
@pytest.mark.parametrize("queues", ["default", "default,other"], ids=["waiting in Redis", "waiting for the master"])
def test_a_task_runs_while_its_worker_is_idle(project, loop, queues):
    jobs = project.define(TICKING)
    master = project.start("--loop", loop, "--queues", queues)
    jobs.quick.using(queue=queues.split(",")[-1]).enqueue()
    jobs.starts.enqueue()
    project.wait_for("started")
    for count in (1, 2, 3):
        master.wait_until_idle()
        project.open_gate()
        project.wait_for("gate-open", count, timeout=10)
        jobs.quick.enqueue()
        project.wait_for("done", count + 1)
    assert master.stop() == 0 and "ERROR" not in master.log


@pytest.mark.single_server
def test_a_task_runs_while_redis_is_away(project):
    project.define(TICKING).starts.enqueue()
    project.start()
    project.wait_for("started")
    project.server.kill()
    for count in (1, 2, 3):
        project.open_gate()
        project.wait_for("gate-open", count, timeout=10)


POOLED = """
async def connect():
    global reader, writer
    reader, writer = await asyncio.open_connection(*{address})

app.on_worker_start(connect)

@app.job(retries=0)
async def asks():
    if reader.at_eof() or reader.exception() or writer.is_closing():  # All that a pool looks at.
        await connect()
    writer.write(b"ping")
    note("answer", (await reader.read(4)).decode())
"""


@pytest.mark.parametrize("loop", LOOPS)
def test_a_job_knows_of_a_connection_that_was_closed_during_a_plain_job(project, loop):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(10)
        plain = "@app.job\ndef plain():\n    gated()\n    time.sleep(0.02)"
        jobs = project.define(POOLED.format(address=server.getsockname()) + plain)
        jobs.plain.enqueue(), jobs.asks.enqueue()
        project.start("--loop", loop)
        project.wait_for("start")
        server.accept()[0].close()
        project.open_gate()
        with server.accept()[0] as second:
            second.sendall(second.recv(4))
            assert project.wait_for("answer")[0]["value"] == "ping"


@pytest.mark.parametrize("loop", LOOPS)
def test_an_idle_worker_outlasts_a_task_that_stops_the_loop_or_exits_and_a_job_that_closes_it(project, loop):
    jobs = project.define("""
        async def unruly():
            while not (HERE / "gate-open").exists():
                await asyncio.sleep(0.005)
            asyncio.get_running_loop().stop()
            await asyncio.sleep(0.01)
            note("exits")
            sys.exit(3)

        @app.job(retries=0)
        async def starts():
            global task
            task = asyncio.create_task(unruly())
            await asyncio.sleep(0)
            note("started")

        @app.job
        def closes():
            asyncio.get_event_loop().close()
            note("closed")
    """)
    master = project.start("--loop", loop)
    jobs.starts.enqueue()
    project.wait_for("started")
    project.open_gate()
    project.wait_for("exits", timeout=10)
    jobs.closes.enqueue()
    project.wait_for("closed")
    master.wait_until_idle()
    jobs.starts.enqueue()
    project.wait_for("started", 2)
    assert len({each["pid"] for each in project.events()}) == 1


def test_a_worker_of_plain_jobs_makes_no_loop(project):
    jobs = project.define("""
        import gc

        @app.job
        def looks():
            note("loops", sum(isinstance(each, asyncio.AbstractEventLoop) for each in gc.get_objects()))
    """)
    master = project.start().wait_until_idle()
    for count in (1, 2):
        jobs.looks.enqueue()
        project.wait_for("loops", count)
        master.wait_until_idle()
    assert project.values("loops") == [0, 0]


@pytest.mark.parametrize("flags", [(), ("--threads", 2), ("--coroutines", 2), ("--no-preload",)], ids=str)
def test_uvloop_runs_hooks_and_jobs_with_no_policy(project, flags):
    jobs = project.define("""
        @app.job
        async def which():
            note("loop", type(asyncio.get_running_loop()).__module__)

        app.on_worker_start(lambda: which())
    """)
    jobs.which.enqueue()
    project.burst("--loop", "uvloop", *flags)
    assert project.values("loop") == ["uvloop", "uvloop"]


def test_a_loop_that_is_not_installed_is_refused_at_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvloop", None)
    with pytest.raises(ConfigError, match="pip install uvloop"):
        Master(App(), loop="uvloop")
