"""What the log says about jobs, as text and as JSON."""

import json
import re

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
