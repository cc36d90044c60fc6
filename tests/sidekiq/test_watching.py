"""Sidekiq's API and web pages, on what forkfetch writes."""

import time

import pytest

from harness.waiting import wait_for

FAILING = """
@app.job(backoff=lambda attempt, error: 600 * (attempt - 1))
def retries(value):
    raise ValueError("no good")

@app.job(retries=0)
def dies(value):
    if not (HERE / "gate-fixed").exists():
        raise KeyError("gone")
    note("revived", [value, current_job().attempt])
"""


@pytest.fixture
def busy(project):
    """A master with a job in every state."""
    jobs = project.define(FAILING)
    jobs.retries.enqueue("to retry")
    jobs.app.enqueue("Unknown", args=["failed once"])
    jobs.dies.enqueue(10**30)
    jobs.noop.enqueue()
    jobs.noop.using(queue="unserved").enqueue("still queued")
    jobs.noop.using(delay=600).enqueue("for later")
    jobs.gated.enqueue("now running")
    master = project.start("--name", "billing-1", workers=2, ttl=10)
    wait_for(lambda: project.redis.get("stat:processed") == b"5" and project.redis.keys("*:workers"))
    wait_for(lambda: [project.redis.hget(each, "busy") for each in project.redis.smembers("processes")] == [b"1"])
    return master


def test_the_api_shows_queues_busy_jobs_processes_counters_retries_and_the_dead(project, ruby, busy):
    seen = ruby("""
        stats, process = Sidekiq::Stats.new, Sidekiq::ProcessSet.new.first
        failure = proc { [_1.klass, _1["retry_count"], _1["error_class"], _1.error_backtrace[0].split.last] }
        {
          stats: %i[processed failed enqueued scheduled_size retry_size dead_size processes_size workers_size]
            .map { |name| stats.public_send(name) },
          today: Sidekiq::Stats::History.new(3, Date.today + 1).processed.values.sum,
          queues: Sidekiq::Queue.all.to_h { |queue| [queue.name, queue.map(&:args)] },
          latency: Sidekiq::Queue.new("unserved").latency,
          process: [*%w[pid concurrency busy].map { process[_1] }, process.tag, process.queues, process.stopping?],
          work: Sidekiq::WorkSet.new.map { |_, _, work| [work["queue"], work["payload"]["args"]] },
          run_at: Sidekiq::WorkSet.new.first[2]["run_at"],
          due: Sidekiq::ScheduledSet.new.first.at.to_f,
          retries: Sidekiq::RetrySet.new.map(&failure).sort,
          dead: Sidekiq::DeadSet.new.map(&failure),
        }
    """)
    assert 0 < seen.pop("latency") < 60
    assert 0 <= time.time() - seen.pop("run_at") < 60
    assert 540 < seen.pop("due") - time.time() < 600
    assert seen == {
        "stats": [5, 4, 1, 1, 2, 1, 1, 1],
        "today": 5,
        "queues": {"default": [], "unserved": [["still queued"]]},
        "process": [busy.pid, 2, 1, "billing-1", ["default"], False],
        "work": [["default", ["now running"]]],
        "retries": [
            ["Unknown", 0, "UnknownJob", "forkfetch._fast.decode_arguments"],
            ["jobs.retries", 1, "ValueError", "retries"],
        ],
        "dead": [["jobs.dies", 0, "KeyError", "dies"]],
    }


def test_every_page_shows_our_jobs(ruby, busy):
    pages = ruby("""
        pages = %w[/ /stats /busy /queues /queues/unserved /scheduled /retries /morgue].to_h { [_1, browser.get(_1)] }
        sets = {scheduled: Sidekiq::ScheduledSet, retries: Sidekiq::RetrySet, morgue: Sidekiq::DeadSet}
        sets.each { |section, set| set.new.each { pages[_1.klass] = browser.get(browser.path_of(section, _1)) } }
        pages
    """)
    expected = {
        "/": ["Processed"],
        "/stats": ['"processed":5', '"failed":4'],
        "/busy": [f":{busy.pid}", "billing-1", "jobs.gated", "now running"],
        "/queues": ["unserved"],
        "/queues/unserved": ["jobs.noop", "still queued"],
        "/scheduled": ["for later"],
        "/retries": ["to retry", "failed once", "ValueError: no good"],
        "/morgue": ["jobs.dies", str(10**30)],
        "jobs.noop": ["for later"],
        "jobs.retries": ["no good", ":in retries", "Last Retry"],
        "Unknown": ["no job named", "Originally Failed"],
        "jobs.dies": ["KeyError", ":in dies"],
    }
    assert {page: [text for text in texts if text in pages[page]] for page, texts in expected.items()} == expected


def test_retry_now_runs_a_dead_job_again(project, ruby, busy):
    project.open_gate("fixed")
    ruby('browser.press(browser.path_of("morgue", Sidekiq::DeadSet.new.first), "retry" => "1")')
    assert project.wait_for("revived")[0]["value"] == [10**30, 1]
    assert project.stored("dead") == []


def test_quiet_finishes_the_running_job_and_fetches_no_more_and_stop_ends_the_master(project, ruby, busy):
    press = 'browser.press("/busy", "identity" => Sidekiq::ProcessSet.new.first.identity, values[0] => "1")'
    ruby(press, "quiet")
    busy.wait_for_log("Quiet")
    wait_for(lambda: len(busy.children("worker")) == 1, "the idle worker to leave")
    project.push("jobs.quick", "too late")
    project.open_gate()
    wait_for(lambda: not busy.children("worker"), "the busy worker to leave")
    assert ruby("Sidekiq::ProcessSet.new.map(&:stopping?)") == [True]
    ruby(press, "stop")
    assert busy.wait() == 0
    assert project.values("done") == ["now running"]
    assert [job["args"] for job in project.queued()] == [["too late"]]
    assert ruby("[Sidekiq::ProcessSet.new.size, Sidekiq::WorkSet.new.size]") == [0, 0]
    assert project.leftovers() == []


def test_users_text_reaches_no_page_as_markup(project, ruby):
    jobs = project.define("""
        def fail(text, **named):
            note("arrived", [named, current_job().meta])
            error = type(text, (Exception,), {})(text)
            exec(compile("raise error", text, "exec"), {"error": error})

        app.job(fail, name="retries")
        app.job(fail, name="dies", retries=0)
    """)
    markup = "<marquee>"
    for name, delay in (("retries", 0), ("dies", 0), ("dies", 600)):
        jobs.app.enqueue(name, args=[markup], kwargs={markup: markup}, meta={"a": [markup]}, delay=delay)
    project.burst()
    assert project.values("arrived") == [[{markup: markup}, {"a": [markup]}]] * 2
    pages = ruby("""
        sets = {scheduled: Sidekiq::ScheduledSet, retries: Sidekiq::RetrySet, morgue: Sidekiq::DeadSet}
        sets.flat_map { |name, set| ["/#{name}", browser.path_of(name, set.new.first)] }.map { browser.get(_1) }
    """)
    assert [("&lt;marquee" in page, markup in page) for page in pages] == [(True, False)] * 6
