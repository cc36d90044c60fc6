"""The dashboard's guards and forms, called in this process. tests/dashboard has the rest."""

import re

import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from forkfetch import ConfigError
from forkfetch.admin import listing
from forkfetch.admin.web import dashboard
from tests.support.stock import fill_queue, payload, store
from tests.support.visitor import PAGES, Visitor, job_links, notice, values

OTHER_CHANGES = "/locks/release", "/job/cancel", "/batch/cancel", "/cron/run"
ELSEWHERE = "203.0.113.9"  # Only ever a label on a request that is handed to the app.


@pytest.fixture
def visitor(server):
    made = Visitor(dashboard(server.url))
    made.get()
    return made


def test_every_page_works_on_an_empty_redis_and_forbids_foreign_scripts_and_frames(visitor):
    for path in PAGES:
        response = visitor.get(path)
        assert response.status_code == 200, path
        assert re.search("script-src 'self';.*frame-ancestors 'none'", response.headers["content-security-policy"])
        assert "//" not in response.text


def test_a_host_name_must_be_one_that_it_was_given(server):
    visitor = Visitor(dashboard(server.url, behind_login=True, allowed_hosts=[" https://Jobs.Example.com:8443/ "]))
    for host in ("localhost:1", "[::1]:9395", "10.0.0.7", "jobs.example.com", "JOBS.example.com.:443"):
        assert visitor.get(headers={"host": host}).status_code == 200, host
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com", "a@localhost", "localhost/x", ""):
        for path in ("/", "/static/style.css"):
            assert visitor.get(path, headers={"host": host}).status_code == 400, host


def test_without_a_password_it_answers_only_this_machine(server, visitor):
    assert Visitor(dashboard(server.url), ELSEWHERE).get().status_code == 403
    assert visitor.get(headers={"x-forwarded-for": ELSEWHERE}).status_code == 403
    assert Visitor(dashboard(server.url, behind_login=True), ELSEWHERE).get().status_code == 200
    for options in ({"allowed_hosts": ["jobs.example.com"]}, {"password": ""}, {"password": "x", "allowed_hosts": "*"}):
        with pytest.raises(ConfigError):
            dashboard(server.url, **options)


@pytest.mark.parametrize("address", ["127.0.0.1", ELSEWHERE])
def test_a_password_guards_every_path(server, address):
    visitor = Visitor(dashboard(server.url, password="sésame:1"), address)
    for path in [*PAGES, "/static/style.css", "/nowhere"]:
        assert visitor.get(path).status_code == 401
    for wrong in ("", "sésame", "sésame:1 "):
        assert visitor.get(auth=("sésame:1", wrong)).status_code == 401
    assert visitor.get(headers={"authorization": b"Basic \xff="}).status_code == 401
    assert visitor.get(auth=("anyone", "sésame:1")).status_code == 200
    assert visitor.post("/queues/pause", queue="a").status_code == 401


def test_the_command_needs_a_password_beyond_loopback(ctl, monkeypatch):
    monkeypatch.setenv("FORKFETCH_WEB_PASSWORD", " ")
    monkeypatch.setattr("forkfetch.admin.web.serving.listen", lambda *_: pytest.fail("it went on to listen"))
    for flags in (["--host", "0.0.0.0"], ["--host", "::"], ["--host", ""], ["--allow-host", "jobs.example.com"]):
        assert "FORKFETCH_WEB_PASSWORD" in ctl("web", *flags, status=2).stderr


def test_a_change_needs_a_post_from_its_own_page_with_the_token(project, server, visitor):
    store(project.redis, "dead")
    for path in ("/queues/pause", "/queues/resume", "/jobs/dead/retry", "/jobs/dead/delete", *OTHER_CHANGES):
        form = {"queue": "default", "confirmed": "all=1"}
        assert visitor.get(path, params=form).status_code == 405
        assert Visitor(dashboard(server.url)).post(path, **form).status_code == 403
        for token in ("", "0" * 32, "é"):
            assert visitor.post(path, token=token, **form).status_code == 403
        for headers in ({"origin": "http://127.0.0.1:8000"}, {"origin": "null"}, {"sec-fetch-site": "same-site"}):
            assert visitor.post(path, headers=headers, **form).status_code == 403
    assert visitor.post("/queues/pause", queue="a" * 300_000).status_code == 413
    assert project.redis.keys() == [b"dead"]
    assert "Paused a." in visitor.post("/queues/pause", queue="a", headers={"origin": "http://127.0.0.1:9395"}).text
    assert "Paused a." not in visitor.get().text


def test_mounted_it_keeps_its_links_and_guards(project, server):
    store(project.redis, "dead")
    site = Starlette(routes=[Mount("/admin/jobs", dashboard(server.url))])
    visitor = Visitor(site)
    for path in PAGES:
        for url in set(re.findall('(?:href|src|action|data-poll)="([^#"]*)"', visitor.get(f"/admin/jobs{path}").text)):
            assert url.startswith("/admin/jobs/")
    assert visitor.get("/admin/jobs/static/morph.js").status_code == 200
    done = visitor.confirm("/admin/jobs/jobs/dead/retry", all=1)
    assert done.url.path == "/admin/jobs/jobs/dead" and "Queued 1 job." in done.text
    assert Visitor(site, ELSEWHERE).get("/admin/jobs/").status_code == 403


def test_a_form_changes_the_jobs_that_were_shown_however_far_they_have_shifted(project, visitor):
    fill_queue(project.redis, [payload("job", n) for n in range(2000)])
    tickets = values(visitor.get("/jobs/queued?queue=default&offset=990"), "job")
    project.redis.rpop("queue:default", 991)
    question = visitor.post("/jobs/queued/delete", queue="default", job=[tickets[0], *tickets[2:5]])
    assert "Delete 3 queued jobs?" in question.text and "1 had gone already" in question.text
    project.redis.rpop("queue:default", 2)
    assert notice(visitor.agree(question)) == "Deleted 2 jobs. Skipped 1: no longer there."
    assert [job["args"][0] for job in project.queued()] == list(range(995, 2000))


def test_a_job_that_has_not_shifted_far_is_found_without_a_search(project, visitor, monkeypatch):
    fill_queue(project.redis, [payload("job", n) for n in range(2000)])
    page = visitor.get("/jobs/queued?offset=1500")
    project.redis.rpop("queue:default", 100)
    monkeypatch.setattr(listing, "matches", lambda *_: pytest.fail("it searched"))
    shown = visitor.get(job_links(page)[0])
    assert notice(visitor.agree(visitor.press(shown, "/jobs/queued/delete"))) == "Deleted 1 job."
    assert [job["args"][0] for job in project.queued()][1399:1401] == [1499, 1501]


def test_all_means_all_that_match_and_is_asked_about_first(project, visitor):
    for name in "aab":
        store(project.redis, "dead", name)
    assert "Delete 2 dead jobs with name “a”?" in visitor.post("/jobs/dead/delete", all=1, name="a").text
    assert "No job was selected." in visitor.post("/jobs/dead/delete", confirmed="").text
    assert project.redis.zcard("dead") == 3
    assert "Deleted 2 jobs." in visitor.confirm("/jobs/dead/delete", all=1, name="a").text
    assert [job["class"] for job in project.stored("dead")] == ["b"]


def test_a_huge_job_makes_no_huge_page(project, visitor):
    huge = "x" * 1_000_000
    store(project.redis, "dead", huge, huge, **dict.fromkeys(("jid", "queue", "error_class", "error_message"), huge))
    page = visitor.get("/jobs/dead")
    assert len(page.text) < 20_000
    assert len(visitor.get(job_links(page)[0]).text) in range(300_000, 320_000)


@pytest.mark.single_server
def test_bad_addresses_and_a_lost_redis_get_a_page_that_says_so(server, visitor):
    for path, status, text in (
        ("/jobs/dead?offset=-1", 400, "not a position"),
        ("/jobs/dead?offset=" + "9" * 30, 400, "not a position"),
        *((f"{path}?at=nonsense", 400, "not a position") for path in ("/locks", "/jobs/dead", "/running", "/history")),
        ("/history?period=1y", 400, "period must be"),
        ("/history?until=5", 400, "goes back 30 days"),
        ("/history?sort=size", 400, "can be sorted by"),
        ("/batch?id=nobody", 404, "No batch has the id"),
        ("/jobs/failed", 404, "state is one of"),
        ("/job?jid=nobody", 404, "No job has the jid"),
        ("/job", 404, "No job has the jid"),
        ("/static/..%2fguards.py", 404, "Not Found"),
    ):
        response = visitor.get(path)
        assert (response.status_code, text in response.text) == (status, True), path
    server.kill()
    assert [visitor.get(path).status_code for path in PAGES] == [503] * len(PAGES)
    server.start()
    assert visitor.get().status_code == 200
