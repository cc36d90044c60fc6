import signal

import pytest

from harness.cluster import Cluster, InCluster
from harness.servers import RedisServer
from tests.support.clusters import reset, settings_of
from tests.support.project import Project


@pytest.fixture(autouse=True)
def no_foreign_redis(monkeypatch):
    for name in ("REDIS_URL", "FORKFETCH_REDIS_URL", "FORKFETCH_NAMESPACE", "FORKFETCH_CREDENTIALS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """One for each runner, since forming it takes seconds."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def cluster(shared_cluster):
    settings = settings_of(shared_cluster)
    yield shared_cluster
    reset(shared_cluster, settings)


@pytest.fixture
def server(request, tmp_path, monkeypatch):
    if request.config.getoption("--cluster"):
        monkeypatch.setenv("FORKFETCH_NAMESPACE", "shop")
        yield InCluster(request.getfixturevalue("cluster"), "shop")
        return
    with RedisServer(tmp_path / "redis") as started:
        yield started


@pytest.fixture
def project(tmp_path, server):
    with Project(tmp_path, server) as made:
        yield made


def pytest_addoption(parser):
    parser.addoption("--cluster", action="store_true", help="Make `server` a namespace in a Cluster.")


def pytest_configure():
    # A shell starts background commands with SIGINT ignored, and the processes under test would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
