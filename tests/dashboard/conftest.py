import re

import pytest

from tests.dashboard.launching import chromium, serve_dashboard


@pytest.fixture(scope="session")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def url(project):
    return serve_dashboard(project)


@pytest.fixture
def page(browser, request):
    """Fails the test on a script's error, a breach of the content policy, a dialog, or a request to another host."""
    complaints = []
    with browser.new_context(
        viewport={"width": 1280, "height": 800}, java_script_enabled=getattr(request, "param", True)
    ) as context:
        made = context.new_page()
        made.on("pageerror", complaints.append)
        made.on("dialog", lambda dialog: (complaints.append(dialog.message), dialog.dismiss()))
        made.on("console", lambda line: "Content Security Policy" in line.text and complaints.append(line.text))
        made.on("request", lambda sent: re.search(r"(127.0.0.1|localhost):", sent.url) or complaints.append(sent.url))
        yield made
    assert complaints == []
