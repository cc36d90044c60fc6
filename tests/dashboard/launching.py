"""A real dashboard and a real browser."""

import contextlib
import re
import shutil

from playwright.sync_api import sync_playwright

from harness.fleet import COMMAND
from harness.waiting import wait_for

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    found = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if found is None:
        raise RuntimeError("No chromium is on PATH. On Debian, run `apt-get install chromium`.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=OFFLINE)


def serve_dashboard(project, *flags, **env):
    """Returns its URL, without the last slash."""
    process = project.spawn(COMMAND.with_name("forkfetchctl"), "web", "--port", 0, *flags, env=env)
    return wait_for(lambda: re.search(r"is at (\S+)/\n", process.log), f"the URL in {process.log_path}")[1]
