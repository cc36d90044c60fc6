import pytest
from click.testing import CliRunner

from forkfetch.admin import Admin
from forkfetch.admin.cli import main


@pytest.fixture
def admin(server):
    with Admin(server.url) as made:
        yield made


@pytest.fixture
def ctl(server):
    """forkfetchctl in this process, which spares each call an interpreter's start."""

    def run(*words, status=0, input=None):
        result = CliRunner().invoke(
            main, ["--redis-url", server.url, *map(str, words)], input=input, catch_exceptions=False, color=True
        )
        assert result.exit_code == status, result.output
        return result

    return run
