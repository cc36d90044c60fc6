"""What the log says about jobs, as text and as JSON."""

import json
import re

import pytest

NOISY = r"""
import logging, warnings

@app.job(retries=0)
def noisy(text):
    logging.getLogger("shop").warning("about %s", text + "\udcff", extra={"order": 7, "level": HERE, "path": HERE})
    warnings.warn("old")
    raise ValueError(text)
"""
FORGERY = "é\n2026-01-01T00:00:00.000Z ERROR forged \x1b[2J\u2028"


def test_json_logs_are_one_object_a_line_and_name_the_job(project):
    jobs = project.define(NOISY + "if 'REDIS_URL' in os.environ: logging.basicConfig()")
    failed, fine = jobs.noisy.enqueue(FORGERY), jobs.noop.enqueue()
    log = project.burst("--log-format", "json", "--log-level", "debug").log
    records = [json.loads(line) for line in log.splitlines()]
    assert all(record.keys() >= {"time", "level", "logger", "pid", "role", "message"} for record in records)
    started, own, warning, failure = (record for record in records if record.get("jid") == failed.jid)
    assert (started["level"], started["role"], started["job"]) == ("DEBUG", "worker 0", "jobs.noisy")
    assert (own["logger"], own["message"]) == ("shop", f"about {FORGERY}?")
    assert (own["order"], own["level"], own["path"]) == (7, "WARNING", str(project.folder))
    assert "UserWarning: old" in warning["message"]
    assert failure["level"] == "ERROR" and "raise ValueError(text)" in failure["traceback"]
    assert [record["message"].split(": ")[1][:7] for record in records if record.get("jid") == fine.jid] == [
        "started", "done in"
    ]  # fmt: skip


def test_in_text_logs_a_jobs_words_forge_no_line_and_success_is_silent(project):
    jobs = project.define(NOISY)
    failed, fine = jobs.noisy.enqueue(FORGERY), jobs.noop.enqueue()
    log = project.burst().log
    assert f"jobs.noisy jid={failed.jid}: about é\\n2026" in log
    assert "\n        raise ValueError(text)" in log
    assert not re.search("^2026-01-01T00:00:00.000Z|\x1b|\u2028", log, re.MULTILINE)
    assert fine.jid not in log


def test_an_apps_own_handlers_stay_in_charge_and_get_the_traceback(project):
    jobs = project.define(NOISY + "if 'REDIS_URL' in os.environ: logging.basicConfig(format='mine: %(message)s')")
    handle = jobs.noisy.enqueue("text")
    log = project.burst().log
    assert log.count("moved to the dead set") == 1
    assert f"mine: jobs.noisy jid={handle.jid}: attempt 1 failed" in log
    assert "raise ValueError(text)" in log


FAILING = """
import logging.config, logging.handlers, multiprocessing, queue

def to_file():
    handler = {"class": "logging.FileHandler", "filename": HERE / "own.log"}
    logging.config.dictConfig({"version": 1, "handlers": {"own": handler}, "root": {"handlers": ["own"]}})

def through(records):
    if "REDIS_URL" in os.environ:
        logging.root.addHandler(logging.handlers.QueueHandler(records))
        logging.handlers.QueueListener(records, logging.FileHandler(HERE / "own.log")).start()

@app.job(retries=0)
def fails(configures):
    if configures:
        to_file()
    raise ValueError("spoilt")
"""
SET_UPS = {
    "dictConfig in a job": "",
    "dictConfig in a hook": "app.on_worker_start(to_file)",
    "basicConfig in a hook": "app.on_worker_start(lambda: logging.basicConfig(filename=HERE / 'own.log'))",
    "basicConfig at import": "if 'REDIS_URL' in os.environ: logging.basicConfig(filename=HERE / 'own.log')",
    "a queue at import": "through(queue.Queue())",
    "a queue in a hook": "app.on_worker_start(lambda: through(queue.Queue()))",
    "a queue between processes": "through(multiprocessing.Queue())",
}


@pytest.mark.parametrize("set_up", SET_UPS.values(), ids=SET_UPS)
def test_a_failure_reaches_the_apps_handler_however_that_was_set_up(project, set_up):
    jobs = project.define(FAILING + set_up)
    handle = jobs.fails.enqueue(not set_up)
    project.burst(*["--no-preload"] * set_up.startswith("if"))
    own = (project.folder / "own.log").read_text()
    assert f"jid={handle.jid}: attempt 1 failed" in own and 'raise ValueError("spoilt")' in own
    assert "is running, but workers" not in own


@pytest.mark.parametrize("flags", [(), ("--threads", 2, "--coroutines", 2)], ids=["one at a time", "many"])
def test_a_handler_that_renders_tracebacks_itself_gets_one_that_starts_at_the_job(project, flags):
    jobs = project.define("""
        import logging, structlog

        if "REDIS_URL" in os.environ:
            handler, steps = logging.StreamHandler(), structlog.processors
            processors = [steps.dict_tracebacks, steps.JSONRenderer()]
            handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=processors))
            logging.root.addHandler(handler)

        @app.middleware
        def around(job, call_next):
            return call_next()

        def helper():
            raise ValueError("spoilt")

        @app.job(retries=0)
        def plain():
            helper()

        @app.job
        async def awaited():
            await asyncio.sleep(0)
            helper()
    """)
    jobs.plain.enqueue(), jobs.awaited.enqueue()
    records = [json.loads(line) for line in project.burst(*flags).log.splitlines()]
    stacks = [[frame["name"] for frame in each["exception"][0]["frames"]] for each in records if "exception" in each]
    assert sorted(stacks) == [["awaited", "helper"], ["plain", "helper"]]


def test_a_broken_handler_costs_neither_the_worker_nor_the_hooks(project):
    jobs = project.define("""
        import logging

        class Broken(logging.Handler):
            def emit(self, record):
                raise RuntimeError("broken")

        app.on_worker_start(lambda: logging.root.addHandler(Broken()))
        app.on_dead(lambda job, error: note("dead"))

        @app.job(retries=0)
        def fails():
            raise ValueError
    """)
    jobs.fails.enqueue(), jobs.quick.enqueue()
    project.burst()
    assert project.events("dead")[0]["pid"] == project.events("done")[0]["pid"]


def test_a_bare_logging_call_in_a_start_hook_leaves_the_format_as_it_was(project):
    jobs = project.define(FAILING + "app.on_worker_start(lambda: logging.info('starting'))")
    jobs.fails.enqueue(False)
    (line,) = (line for line in project.burst().log.splitlines() if "attempt 1 failed" in line)
    assert re.match(r"\S+Z ERROR +worker 0", line)


LEVELS = """
import logging.config

if "REDIS_URL" in os.environ:
    logging.config.dictConfig({{"version": 1, "root": {{"level": "ERROR"}}, "loggers": {{"forkfetch": {own}}}}})

@app.job
def talks():
    logging.getLogger("shop").warning("chatter")
"""


@pytest.mark.parametrize(
    ("own", "flags", "shown"),
    [
        ({"level": "WARNING"}, (), set()),
        ({"level": "WARNING"}, ("--no-preload",), set()),
        ({"level": "WARNING"}, ("--log-format", "json"), set()),
        ({"level": "DEBUG"}, ("--threads", 2), {"Starting", "done in"}),
        ({"level": "WARNING"}, ("--log-level", "info"), {"Starting", "chatter"}),
        ({}, (), {"Starting"}),
    ],
    ids=["kept", "no preload", "json", "debug", "a flag", "none set"],
)
def test_the_apps_levels_are_kept_unless_a_flag_gives_one(project, own, flags, shown):
    project.define(LEVELS.format(own=own)).talks.enqueue()
    log = project.burst(*flags).log
    assert {words for words in ("Starting", "done in", "chatter") if words in log} == shown


ROTATING = """
import logging, multiprocessing, queue
from logging.handlers import *

class Locking(RotatingFileHandler):
    def emit(self, record):
        pass

def add(handler):
    logging.getLogger("shop").addHandler(handler)

def behind(records, handler):
    add(QueueHandler(records))
    QueueListener(records, handler).start()

if "REDIS_URL" in os.environ:
    add(TimedRotatingFileHandler("timed.log"))
    add(MemoryHandler(10, target=RotatingFileHandler("buffered.log", maxBytes=99, backupCount=1)))
    behind(queue.Queue(), RotatingFileHandler("queued.log", maxBytes=99, backupCount=1))
    add(WatchedFileHandler("watched.log"))
    add(RotatingFileHandler("never.log"))
    add(Locking("locked.log", maxBytes=99, backupCount=1))
    behind(multiprocessing.Queue(), TimedRotatingFileHandler("one-writer.log"))

@app.on_worker_start
def start():
    add(TimedRotatingFileHandler("hook.log"))
    add(TimedRotatingFileHandler(f"own-{os.getpid()}.log"))
"""


@pytest.mark.parametrize("flags", [(), ("--no-preload",)], ids=str)
def test_each_file_that_several_processes_would_rotate_is_warned_of_once(project, flags):
    project.define(ROTATING)
    lines = [line for line in project.burst(*flags, workers=2).log.splitlines() if "WARNING" in line]
    files = sorted(line.partition(" has a")[0].rpartition("/")[2] for line in lines)
    assert files == ["buffered.log", "hook.log", "queued.log", "timed.log"]
    assert all("WatchedFileHandler" in line for line in lines)


OWN = """
import logging, logging.handlers

def buffer(logger):
    logger.addHandler(logging.handlers.MemoryHandler(1000, target=logging.FileHandler(HERE / "own.log")))
    logging.getLogger("shop").warning("set up")

@app.job
def talks():
    logging.getLogger("shop.till").warning("chatter")
    logging.getLogger("library").addHandler(logging.NullHandler())
    logging.getLogger("library").warning("aside")
"""


@pytest.mark.parametrize(
    ("set_up", "has_aside"),
    [
        ("if 'REDIS_URL' in os.environ: buffer(logging.getLogger('shop'))", False),
        ("app.on_worker_start(lambda: buffer(logging.root))", True),
    ],
    ids=["named, at import", "root, in a hook"],
)
def test_a_buffer_is_written_at_a_clean_stop_and_each_line_goes_to_one_place(project, set_up, has_aside):
    project.define(OWN + set_up).talks.enqueue()
    log = project.burst().log
    assert sorted((project.folder / "own.log").read_text().splitlines()) == ["aside"] * has_aside + [
        "chatter",
        "set up",
    ]
    assert "chatter" not in log and ("aside" in log) != has_aside
