"""The dashboard without JavaScript, inside other apps, and behind a proxy."""

import contextlib
import http.client
import http.server
import re
import sys
import threading

import pytest
from playwright.sync_api import expect

from harness.waiting import wait_for
from tests.dashboard.launching import serve_dashboard
from tests.dashboard.using import expect_live, expect_notice, follow, press
from tests.support.manual import python_in, section
from tests.support.stock import store
from tests.support.visitor import PAGES

HOST = "jobs.localhost"  # Chromium takes any such name for this machine.
PASSWORD = {"FORKFETCH_WEB_PASSWORD": "sesame"}


def serve_asgi(project, source, **env):
    (project.folder / "host.py").write_text(source)
    process = project.spawn(sys.executable, "-m", "uvicorn", "--port", 0, "host:application", env=env)
    return wait_for(lambda: re.search(r"running on (\S+)", process.log), f"the URL in {process.log_path}")[1]


@contextlib.contextmanager
def proxy_to(url, lets_in=lambda: True):
    """It passes the Host header on, and adds those that proxies do."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def forward(self):
            if not lets_in():
                return self.send_error(403, "Sign in")
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            added = {"X-Forwarded-For": "203.0.113.9", "X-Forwarded-Host": self.headers["host"]}
            with contextlib.closing(http.client.HTTPConnection(url.removeprefix("http://"))) as connection:
                connection.request(self.command, self.path, body, {**self.headers, **added})
                response = connection.getresponse()
                self.send_response_only(response.status)
                for name, value in response.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(response.read())

        do_GET = do_POST = forward

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{HOST}:{server.server_port}"
        server.shutdown()


def with_password(url):
    return url.replace("//", "//anyone:sesame@")


def watch_and_retry(project, page, url):
    page.goto(f"{url}/")
    store(project.redis, "dead", "mail", error_class="OSError")
    expect(page.locator("#count-dead")).to_have_text("1")
    assert page.locator("aside").evaluate("aside => getComputedStyle(aside).position") == "sticky"
    page.locator("#tile-dead").click()
    press(page, "Retry")
    expect(page.locator("h1")).to_have_text("Are you sure?")
    press(page, "Retry")
    expect_notice(page, "Queued 1 job.")
    assert f"{url.rpartition('@')[2].removeprefix('http://')}/groups/dead?done=" in page.url
    assert len(project.queued()) == 1


@pytest.mark.parametrize("page", [False], indirect=True)
def test_without_javascript_pages_say_that_they_are_not_live_and_all_works(project, page, url):
    for n in range(60):
        store(project.redis, "dead", "mail", n)
    project.define().noop.enqueue()
    project.burst()
    for path in PAGES:
        page.goto(url + path)
        assert "Without JavaScript this page does not refresh. It is as of" in page.inner_text("main"), path
        assert page.inner_text("#pulse") == "Not live"
    page.goto(url)
    assert page.locator("#chart-runs path.plain").bounding_box()["height"] > 10
    page.locator("#to-dead").click()
    follow(page, "Next page")
    press(page, "Delete selected")
    expect_notice(page, "No job was selected.")
    page.locator("[name=job]").first.check()
    press(page, "Delete selected")
    page.get_by_role("button", name="Delete", exact=True).dblclick()
    expect_notice(page, "Deleted 1 job.")
    press(page, "Retry all")
    press(page, "Retry")
    expect_notice(page, "Queued 59 jobs.")


def test_mounted_in_fastapi_as_the_manual_says(project, page):
    url = serve_asgi(project, python_in(section("dashboard.md", "In FastAPI")), **PASSWORD)
    assert page.request.get(f"{url}/jobs/").status == 401
    watch_and_retry(project, page, f"{with_password(url)}/jobs")


def test_mounted_beside_django_as_the_manual_says(project, page):
    (project.folder / "settings.py").write_text(
        "from django.http import HttpResponse\nfrom django.urls import path\n"
        "ROOT_URLCONF, SECRET_KEY, ALLOWED_HOSTS = 'settings', 'x', ['127.0.0.1']\n"
        "urlpatterns = [path('shop/', lambda request: HttpResponse('from Django'))]"
    )
    url = serve_asgi(
        project, python_in(section("dashboard.md", "Beside Django")), DJANGO_SETTINGS_MODULE="settings", **PASSWORD
    )
    assert page.request.get(f"{url}/shop/").text() == "from Django"
    assert page.request.get(f"{url}/jobs/").status == 401
    watch_and_retry(project, page, f"{with_password(url)}/jobs")


def test_behind_a_proxy_it_needs_allow_host(project, page):
    with proxy_to(serve_dashboard(project, **PASSWORD)) as url:
        assert page.goto(with_password(url)).status == 400
    with proxy_to(serve_dashboard(project, "--allow-host", HOST, **PASSWORD)) as url:
        watch_and_retry(project, page, with_password(url))


def test_behind_a_proxys_login_it_says_when_the_login_has_ended(project, page):
    source = "from forkfetch.admin.web import dashboard\n"
    source += f"application = dashboard(behind_login=True, allowed_hosts=[{HOST!r}])"
    signed_out = threading.Event()
    with proxy_to(serve_asgi(project, source), lambda: not signed_out.is_set()) as url:
        watch_and_retry(project, page, url)
        expect_live(page)  # Or signing out would refuse its scripts.
        signed_out.set()
        expect(page.locator("#why-not-live")).to_contain_text("sign in again")
        signed_out.clear()
        expect_live(page)
