import signal

import pytest

from harness.servers import RedisServer
from tests.support.project import Project


@pytest.fixture(autouse=True)
def no_foreign_redis(monkeypatch):
    for name in ("REDIS_URL", "FORKFETCH_REDIS_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as started:
        yield started


@pytest.fixture
def project(tmp_path, server):
    with Project(tmp_path, server) as made:
        yield made


def pytest_configure():
    # A shell starts background commands with SIGINT ignored, and the processes under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
