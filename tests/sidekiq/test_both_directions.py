"""Ruby enqueues and Python runs, and the other way round."""

from decimal import Decimal

from forkfetch.admin import Admin
from harness.waiting import wait_for

VALUES = [2**63 - 1, 10**30, 0.1, 1.0, -0.0, [], {}, None, True, 'é 😀 "\\\n\0', {"a": [{"b": []}]}]

INVOICE = """
from decimal import Decimal

@app.job(name="Billing::InvoiceJob", retries=1, backoff=lambda attempt, error: 0)
def invoice(*args):
    note("python ran", list(args))
    if args[0] == "fail":
        raise ValueError("from Python")
"""


def test_ruby_enqueues_and_python_runs(project, ruby):
    project.define(INVOICE)
    ruby(
        """
        Billing::InvoiceJob.perform_async(*values)
        Sidekiq::Client.push_bulk("class" => "Billing::InvoiceJob", "args" => [[1], [2]])
        Billing::InvoiceJob.perform_in(1, "later")
        """,
        *VALUES,
    )
    project.start()
    project.wait_for("python ran", 4)
    assert repr(project.values("python ran")) == repr([VALUES, [1], [2], ["later"]])


def test_python_honours_the_retry_option_that_ruby_sent(project, ruby):
    project.define(INVOICE)
    ruby('[false, 0, 2, true].each { Billing::InvoiceJob.set(retry: _1).perform_async("fail", _1.to_s) }')
    project.burst()
    runs = [option for _, option in project.values("python ran")]
    assert {option: runs.count(option) for option in runs} == {"false": 1, "0": 1, "2": 3, "true": 2}
    assert ruby("Sidekiq::DeadSet.new.map { |job| job.args[1] }.sort") == ["0", "2", "true"]


def test_python_enqueues_and_ruby_runs(project, ruby):
    app = project.define().app
    app.enqueue("Mail::WelcomeJob", args=VALUES, queue="ruby")
    app.enqueue("Mail::WelcomeJob", args=["later"], queue="ruby", delay=1, meta={"trace": "<a>"})
    broken = app.enqueue("Mail::BrokenJob", queue="ruby", retries=0)
    ruby.serve()
    project.wait_for("ruby ran", 2, timeout=60)
    assert repr(project.values("ruby ran")) == repr([VALUES, ["later"]])
    assert [(job["jid"], job["error_message"]) for job in project.wait_for_stored("dead")] == [
        (broken.jid, "from Ruby")
    ]


def test_a_python_job_comes_through_rubys_scheduler_whole(project, ruby):
    jobs = project.define("""
        from decimal import Decimal

        @app.job(result_ttl=60, unique=Unique(key="total"))
        def rich(values, *, total: Decimal, html: str) -> Decimal:
            note("python ran", [values, html, current_job().meta])
            return total
    """)
    handle = jobs.rich.using(delay=0.1, meta={"a": 1}).enqueue(VALUES, total=Decimal("1.10"), html="<b>")
    sidekiq = ruby.serve()
    wait_for(project.queued, "Ruby to move the job", timeout=60)
    sidekiq.kill_tree()
    project.burst()
    assert repr(project.values("python ran")) == repr([[VALUES, "<b>", {"a": 1}]])
    assert handle.result() == Decimal("1.10")
    assert project.redis.keys("forkfetch:unique*") == []


def test_a_job_that_rubys_scheduler_has_moved_is_still_replaced_and_cancelled(project, ruby):
    jobs = project.define("""
        @app.job(result_ttl=60, unique=Unique(key="name", on_conflict="replace"))
        def latest(name, version):
            note("python ran", [name, version])
    """)
    replaced, cancelled = (jobs.latest.using(delay=0.1).enqueue(name, 1) for name in "ab")
    sidekiq = ruby.serve()
    wait_for(lambda: len(project.queued()) == 2, "Ruby to move the jobs", timeout=60)
    sidekiq.kill_tree()
    assert not jobs.latest.enqueue("a", 2).duplicate and cancelled.cancel()
    project.burst()
    assert project.values("python ran") == [["a", 2]]
    assert replaced.status() == cancelled.status() == "cancelled"
    assert [key for key in project.leftovers() if key.startswith("forkfetch:")] == []


def test_a_ruby_job_comes_through_our_scheduler_and_runs_in_ruby(project, ruby):
    project.define()
    jid = ruby('Mail::WelcomeJob.set(tags: ["a"]).perform_in(1, *values)', *VALUES)
    master = project.start()
    [job] = wait_for(lambda: project.queued("ruby"))
    assert (job["jid"], job["tags"], type(job["enqueued_at"])) == (jid, ["a"], float)
    sidekiq = ruby.serve()
    assert repr(project.wait_for("ruby ran", timeout=60)[0]["value"]) == repr(VALUES)
    wait_for(lambda: project.redis.scard("processes") == 2)
    assert sorted(ruby("Sidekiq::ProcessSet.new.map { |process| process['pid'] }")) == sorted([master.pid, sidekiq.pid])
    assert master.stop() == 0
    assert project.redis.scard("processes") == 1


def test_without_retries_given_the_ruby_class_decides(project, ruby):
    app = project.define().app
    app.enqueue("Mail::OneShotJob", queue="ruby")
    with Admin(project.url) as admin:
        admin.enqueue_lines(['{"name": "Mail::OneShotJob", "queue": "ruby"}'])
    retried = [app.enqueue("Mail::OneShotJob", queue="ruby", retries=2), app.enqueue("Mail::BrokenJob", queue="ruby")]
    app.enqueue("Mail::WelcomeJob", queue="ruby")
    ruby.serve()
    project.wait_for("ruby ran", timeout=60)
    assert {job["jid"] for job in project.stored("retry")} == {handle.jid for handle in retried}
    assert project.stored("dead") == []


def test_an_error_in_add_to_queue_takes_none_of_the_jobs_that_were_delayed_together(project, ruby):
    project.define().noop.using(delay=600).enqueue_many((n,) for n in range(500))
    left = ruby("""
        refusing = Class.new { def call(*) = raise("refused") }
        Sidekiq.client_middleware { |chain| chain.add(refusing) }
        (Sidekiq::ScheduledSet.new.first.add_to_queue rescue nil)
        Sidekiq::ScheduledSet.new.size
    """)
    assert left == 499


def test_rubys_jobs_share_one_turn_and_sidekiq_sees_none_in_a_lane(project, ruby):
    app = project.define(INVOICE).app
    for _ in range(3):
        app.enqueue("Billing::InvoiceJob", args=["fair"], fair_key="a")
    ruby('2.times { Billing::InvoiceJob.perform_async("ruby") }')
    assert ruby("Sidekiq::Queue.new.size") == 2
    project.burst()
    assert [args[0] for args in project.values("python ran")] == ["fair", "ruby", "fair", "ruby", "fair"]
