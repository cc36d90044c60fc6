"""The fixtures that pytest finds once forkfetch is installed."""

from collections.abc import Iterator

import pytest

from forkfetch.api.app import App
from forkfetch.system import loader
from forkfetch.testing import Capture, capture


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("forkfetch_app", "MODULE[:ATTRIBUTE] of the App that the forkfetch_jobs fixture captures")


@pytest.fixture
def forkfetch_app(pytestconfig: pytest.Config) -> App:
    """The App that the forkfetch_app setting names. A fixture of this name in conftest.py replaces it."""
    if target := pytestconfig.getini("forkfetch_app"):
        return loader.load(target)
    pytest.fail(
        'forkfetch_jobs does not know your App. Add forkfetch_app = "shop.jobs" to pytest\'s settings, '
        "or define a forkfetch_app fixture that returns it.",
        pytrace=False,
    )


@pytest.fixture
def forkfetch_jobs(forkfetch_app: App) -> Iterator[Capture]:
    """Captures what the test enqueues, with no Redis: see .enqueued, .dead and .drain()."""
    with capture(forkfetch_app) as jobs:
        yield jobs
