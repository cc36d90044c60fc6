"""A batch ends, whatever Ruby does with its members."""

from harness.waiting import wait_for

JOBS = """
@app.job(name="Mail::WelcomeJob", queue="ruby")
def welcome(name): ...

@app.job(result_ttl=60)
def double(number: int, *, text: str) -> int:
    return 2 * number

@app.job
def report(label):
    note("callback", [label, list(current_job().batch.results())])

@app.on_finish
def finished(job, outcome):
    note("finish", [job.name, outcome])

callbacks = {"then": report.bind("then"), "on_failure": report.bind("on_failure")}
"""


def test_a_member_that_ruby_runs_fails_its_batch_and_one_that_ruby_only_moves_comes_to_no_harm(project, ruby):
    jobs = project.define(JOBS)
    taken = jobs.app.batch([jobs.welcome.bind("taken")], **jobs.callbacks)
    moved = jobs.app.batch([jobs.double.using(delay=0.1, queue="later").bind(21, text="<é>")], **jobs.callbacks)
    sidekiq = ruby.serve()
    project.wait_for("ruby ran", timeout=60)
    wait_for(lambda: project.queued("later"), "Ruby to move the delayed member", timeout=60)
    sidekiq.kill_tree()

    master = project.start("--queues", "default", "--reaper-interval", 0.05)
    assert (taken.wait(30).failed, moved.status().pending) == (1, 1)
    project.wait_for("callback")
    assert master.stop() == 0
    assert [job["class"] for job in project.queued("ruby")] == ["forkfetch.on_finish"]

    project.burst("--queues", "default,later,ruby")
    assert project.values("callback") == [["on_failure", []], ["then", [42]]]
    assert sorted(project.values("finish")) == [
        ["Mail::WelcomeJob", "cancelled"],
        ["jobs.double", "succeeded"],
        *[["jobs.report", "succeeded"]] * 2,
    ]
    assert project.values("ruby ran") == [["taken"]]
