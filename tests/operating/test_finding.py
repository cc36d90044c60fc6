"""Paging through what is changing, searching by text, counting by error, and what lists say of locks and schedules."""

import json
import random

import pytest

from forkfetch.admin import paging
from forkfetch.protocol import places, search
from harness.waiting import wait_for
from tests.support.connecting import connect
from tests.support.state import schedule_in_code
from tests.support.stock import failed, fill_queue, payload, store


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.long
def test_a_cursor_skips_no_job_of_a_queue_that_is_drained_filled_and_deleted_from(project, admin, monkeypatch, seed):
    dice = random.Random(seed)
    patience, name = dice.choice([0, 30]), [None, "rare"][seed % 2]
    monkeypatch.setattr(paging, "LONGEST_SEARCH", patience)
    limit = 400 if patience and not name else 20  # With no patience a page has one job, whatever it reads.
    fill_queue(project.redis, [payload(dice.choice(["rare", *["common"] * 9]), n) for n in range(6000)])
    seen, cursor, pages = [], "", 0
    while cursor is not None:
        page = admin.page("queued", name=name, cursor=cursor, limit=limit)
        seen, cursor, pages = seen + [job.args[0] for job in page.jobs], page.cursor, pages + 1
        if pages < 12:
            project.redis.rpop("queue:default", dice.choice([1, 3, 40, 300]))
            project.redis.lpush("queue:default", *(payload("late", -1) for _ in range(dice.randint(1, 60))))
            if dice.random() < 0.3:
                project.redis.rpush("queue:default", *(payload("given back", -1) for _ in range(dice.choice([2, 400]))))
            if dice.random() < 0.2:
                admin.delete(page.jobs[-2:])
    left = {job["args"][0] for job in project.queued() if name in (None, job["class"])} - {-1}
    assert left and left <= set(seen)


def test_a_cursor_repeats_none_while_its_job_is_there_however_far_that_has_come(project, admin):
    fill_queue(project.redis, [payload("job", n) for n in range(9000)])
    cursor = admin.page("queued", offset=8000).cursor
    for taken in (0, 7, 300, 4000, 3742):
        project.redis.rpop("queue:default", taken)
        assert admin.page("queued", cursor=cursor).jobs[0].args == [8050]
    with pytest.raises(ValueError, match="not a position"):
        admin.page("queued", cursor="nonsense")


@pytest.mark.parametrize("key, state", [("dead", "dead"), ("schedule", "scheduled")])
def test_a_cursor_skips_no_job_among_many_of_one_score(project, admin, key, state):
    project.redis.zadd(key, {payload("job", n): 5e9 + n // 700 for n in range(2000)})
    seen, cursor = set(), ""
    while cursor is not None:
        page = admin.page(state, cursor=cursor, limit=90)
        seen, cursor = seen | {job.args[0] for job in page.jobs}, page.cursor
        admin.delete(page.jobs[len(seen) % 4 :: 2])
    assert seen == set(range(2000))


def test_a_cursor_skips_no_lane_as_they_take_turns(project, admin):
    jobs = project.define("@app.job(fair_by='tenant')\ndef fair(tenant, n): wait_for_gate(str(n))")
    jobs.fair.enqueue_many((f"tenant {n % 30}", n) for n in range(300))
    project.start("--prefetch", 1)
    seen, cursor, pages = set(), "", 0
    while cursor is not None:
        page = admin.page("queued", cursor=cursor, limit=25)
        seen, cursor, pages = seen | {job.args[1] for job in page.jobs}, page.cursor, pages + 1
        for _ in range(7):
            (running,) = wait_for(project.working)
            project.open_gate(running["args"][1])
            wait_for(lambda running=running: running not in project.working())
    assert {job.args[1] for job in admin.jobs("queued")} <= seen


def test_a_search_misses_no_job_among_identical_entries_as_their_queue_drains(project):
    same = '{"class": "same"}'
    fill_queue(project.redis, [*[same] * 1500, wanted := payload("wanted"), *[same] * 1500])
    with connect(project.url) as connection:
        found = search.scan_each(connection, [places.of_queue(connection.keys, "default")])
        texts = [next(found).text]
        project.redis.rpop("queue:default", 1400)
        project.redis.lpush("queue:default", *[same] * 1400)
        texts += (each.text for each in found)
    assert texts.count(wanted.encode()) == 1


def test_text_is_found_where_a_person_reads_and_search_keeps_its_meaning(project, ctl):
    error = failed("plain")
    stored = {
        "jid": {"jid": "a503", "created_at": 1700000503.5},
        "Http503": {},
        "arguments": {"kwargs": {"code": 503}},
        "meta": {"meta": {"trace": "x503"}},
        "error": {"error_class": "HTTPError", "error_message": "got 503"},
        "traceback": error | {"error_traceback": failed("line 503")["error_traceback"]},
        "none": error,
    }
    for at, (name, fields) in enumerate(stored.items(), 1):
        store(project.redis, "dead", name, at=100 - at, **{"jid": name.lower()[:4], "enqueued_at": 1} | fields)

    def names(*flags):
        return [job["name"] for job in json.loads(ctl("jobs", "--json", *flags).stdout)]

    assert names("--search", "503") == ["jid", "Http503", "arguments", "meta", "error"]
    assert names("--text", " 503 ") == ["Http503", "arguments", "meta", "error", "traceback"]
    assert names("--text", "503", "--in", "Error", "--in", "traceback") == ["error", "traceback"]
    assert names("--text", "CODE=5") == ["arguments"] and names("--error-class", "httperror") == ["error"]
    assert "--text" in ctl("delete", "--state", "dead", "--in", "meta", "--yes", status=2).stderr
    assert ctl("delete", "--state", "dead", "--text", "503", "--in", "meta").stdout == "Deleted 1 job.\n"
    assert "These contain it: Http503" in ctl("jobs", "--name", "http").stderr


def test_numbers_are_shown_as_they_are_stored(project, ctl):
    arguments = '"args":[12345678901234567890.123456789, 1E2, {"a": [0.10]}],"kwargs":{"é":"\\u00e9"}'
    fill_queue(project.redis, ['{"class":"a","jid":"j",' + arguments + "}"])
    assert '12345678901234567890.123456789, 1E2, {"a":[0.10]}, é="é"' in ctl("jobs", "j").stdout
    assert '"args":[12345678901234567890.123456789,1E2,{"a":[0.10]}]' in ctl("jobs", "j", "--json").stdout


def test_each_error_group_counts_what_its_filters_find(project, admin, ctl):
    dice = random.Random(7)
    kinds = [{}, {"error_class": "A"}, {"error_class": " a"}, {"error_class": "AB"}, {"error_class": 7}]
    texts = (payload(dice.choice(["x", "X", "xy"]), n, **dice.choice(kinds)) for n in range(1200))
    project.redis.zadd("dead", {text: 1000 + n for n, text in enumerate([*texts, "junk", '{"class": ""}'])})
    groups = admin.error_groups()
    assert len(groups) == 7 and sum(group.count for group in groups) == 1202
    for group in groups:
        found = admin.jobs("dead", name=group.name, error_class=group.error_class)
        assert (len(found), max(job.at for job in found)) == (group.count, group.last_at)
    for message, first, last in (("old", 1.7e9, 1.75e9), ("new", 1.76e12, 1.77e12)):
        store(
            project.redis,
            "retry",
            "mail",
            error_class="OSError",
            error_message=message,
            failed_at=first,
            retried_at=last,
        )
    assert json.loads(ctl("errors", "--state", "retrying", "--json").stdout) == [
        {
            "name": "mail",
            "error_class": "OSError",
            "error_message": "new",
            "count": 2,
            "first_at": 1.7e9,
            "last_at": 1.77e9,
        }
    ]
    assert ctl("errors", "--state", "retrying").stdout.splitlines()[1].split()[:3] == ["2", "mail", "OSError"]


@pytest.mark.parametrize("kind", ["until_executed", "until_expired"])
def test_a_lock_is_found_by_its_jobs_arguments(project, admin, ctl, kind):
    jobs = project.define(f"""
        @app.job(unique=Unique(type={kind!r}, ttl=600))
        def charge(order, notes=None, **more): wait_for_gate()
    """)
    jobs.charge.enqueue(70412, {"kwargs": "é"}, currency="EUR")
    jobs.charge.enqueue(70413, "é" * 5000)
    project.start(workers=2)
    wait_for(lambda: admin.status().locks == 2)
    short, long = sorted(lock.arguments for lock in admin.locks())
    assert short == '70412, {"kwargs":"é"}, currency="EUR"' and long.startswith('70413,"éé') and len(long) < 210
    assert ctl("locks", "--text", "eur", "--release").stdout == "Released 1 lock.\n"
    assert [lock.arguments for lock in admin.locks()] == [long]


def test_past_ten_thousand_locks_the_count_is_exact(project, admin):
    jobs = project.define("""
        brief = app.job(name="brief", unique=Unique(type="until_expired", ttl=0.05))(lambda n: None)
        lasting = app.job(name="lasting", unique=Unique())(lambda n: None)
    """)
    jobs.brief.enqueue_many((n,) for n in range(9000))
    jobs.lasting.enqueue_many((n,) for n in range(3001))
    wait_for(lambda: len(project.redis.keys("forkfetch:unique:*")) == 3001)
    wait_for(lambda: admin.status().locks == 3001)


def test_a_lock_is_found_by_arguments_that_look_like_the_rest_of_a_payload(project, admin, ctl):
    jobs = project.define("charge = app.job(lambda *args, **more: None, name='charge', unique=Unique())")
    jid = jobs.charge.enqueue({"queue": "a}"}, '],"queue":"', "positional", more={"a": {}}, last="keyword").jid
    assert all(jid in ctl("locks", "--text", text).stdout for text in ("positional", "keyword"))


def test_a_cron_that_a_deploy_removes_is_gone_at_once_and_for_good_but_not_another_apps(project, admin):
    def deploy(source, *flags):
        project.define(source)
        return project.start(*flags)

    def names():
        return sorted(each.name for each in admin.schedules())

    def is_retired():
        return project.redis.hexists(schedule_in_code("jobs.yearly", "0 3 1 1 *"), "retired")

    another_app = "app = App()\n@app.cron('0 3 1 1 *', name='other', queue='elsewhere')\ndef other(): pass"
    other = deploy(another_app, "--queues", "elsewhere")
    wait_for(lambda: names() == ["other"])
    old = deploy("@app.cron('0 3 1 1 *')\ndef yearly(): pass")
    wait_for(lambda: names() == ["jobs.yearly", "other"])
    assert other.stop() == 0
    new = deploy("")
    wait_for(is_retired)
    assert names() == ["jobs.yearly", "other"]  # The old master still ticks.
    assert (old.stop(), names()) == (0, ["other"])
    assert (new.stop(), names(), [each.name for each in admin.crons()]) == (0, ["other"], ["other"])
    assert deploy("@app.cron('0 3 1 1 *')\ndef yearly(): pass").wait_until_idle()
    wait_for(lambda: not is_retired())


def test_a_killed_masters_jobs_wait_for_recovery_in_status_and_in_lists(project, admin, ctl):
    jobs = project.define()
    jobs.gated.enqueue_many([(1,), (2,)])
    master = project.start(workers=2, ttl=1)
    wait_for(lambda: len(admin.status().running) == 2)
    assert not any(job.awaits_recovery for job in admin.jobs())
    master.kill_tree()
    state = wait_for(lambda: (state := admin.status()).recovering and state)
    assert (state.recovering, state.running, state.masters[0].busy, state.masters[0].held) == (2, [], 0, 2)
    assert "2 waiting for recovery" in ctl("status").stdout and ctl("jobs").stdout.count("waiting for recovery") == 2
    assert admin.job(admin.jobs()[0].jid).awaits_recovery


def test_the_command_shows_a_checkpoint_and_how_a_job_ended(project, admin, ctl):
    jobs = project.define("""
        @app.job(result_ttl=60)
        def long():
            current_job().checkpoint({"page": 7})
            gated()
            return [1, "two"]
    """)
    handle = jobs.long.enqueue()
    project.start()
    project.wait_for("start")
    assert 'Checkpoint {"page":7}' in ctl("jobs", handle.jid).stdout and admin.ended_job(handle.jid) is None
    project.open_gate()
    handle.result(timeout=30)
    assert 'has ended as succeeded: [1,"two"]' in ctl("jobs", handle.jid.upper(), status=1).stderr


def test_a_locks_arguments_are_whole_though_they_look_like_a_payloads_fields(project, admin):
    jobs = project.define("only = app.job(name='only', unique=Unique())(lambda *args, **kwargs: None)")
    jid = jobs.only.using(jid='a"\\|b').enqueue('}],"queue":"x"', html="<b>\n").jid
    assert [(lock.jid, lock.arguments) for lock in admin.locks()] == [(jid, r'"}],\"queue\":\"x\"", html="<b>\n"')]
