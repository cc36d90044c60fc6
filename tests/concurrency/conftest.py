import textwrap

import pytest

# `held` and `aheld` wait at a gate. So that hundreds can, one thread or task looks at the file for them all.
JOBS = """
import functools, threading

@functools.cache
def thread_gate(name):
    opened = threading.Event()
    threading.Thread(target=lambda: (wait_for_gate(name), opened.set()), name="forkfetch-test", daemon=True).start()
    return opened

@functools.cache
def loop_gate(name):
    opened, loop = asyncio.Event(), asyncio.get_running_loop()
    look = lambda: opened.set() if (HERE / f"gate-{name}").exists() else loop.call_later(0.01, look)
    look()
    return opened

def hold(value=None, gate="open"):
    note("start", value)
    thread_gate(gate).wait()
    note("done", value)

async def ahold(value=None, gate="open"):
    note("start", value)
    await loop_gate(gate).wait()
    note("done", value)

held, aheld = app.job(name="held")(hold), app.job(name="aheld")(ahold)

def either(**options):
    '''The same job for each kind of worker. Its body is async, and never suspends on a thread.'''
    def declare(body):
        if KIND == "coroutines":
            return app.job(name=body.__name__, **options)(body)

        def plain(*args):
            try:
                body(*args).send(None)
            except StopIteration as stop:
                return stop.value
        return app.job(name=body.__name__, **options)(plain)
    return declare

async def gate(name="open"):
    await loop_gate(name).wait() if KIND == "coroutines" else thread_gate(name).wait()

async def pause(seconds):
    await asyncio.sleep(seconds) if KIND == "coroutines" else time.sleep(seconds)

waits = aheld if KIND == "coroutines" else held
"""


@pytest.fixture(params=["coroutines", pytest.param("threads", marks=pytest.mark.long)])
def kind(request):
    return request.param


@pytest.fixture
def define(project, kind):
    return lambda source="": project.define(f"KIND = {kind!r}\n{JOBS}\n{textwrap.dedent(source)}")
