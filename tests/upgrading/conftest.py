"""Earlier releases and the working tree, on one project and one Redis."""

import json
import sys

import pytest

from harness import release
from harness.cluster import InCluster
from harness.servers import RedisServer


class Release:
    """Runs the project's processes on one release or the other."""

    def __init__(self, project, path):
        self.project = project
        self.env = {"PYTHONPATH": str(path)} if path else {}

    def start(self, *flags, **options):
        return self.project.start(*flags, env=self.env, **options)

    def burst(self, *flags, **options):
        return self.project.burst(*flags, env=self.env, **options)

    def spawn(self, source):
        return self.project.spawn(sys.executable, "-c", source, env=self.env)

    def python(self, *arguments):
        done = self.project.run(sys.executable, *arguments, env=self.env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def evaluate(self, expression):
        """Its JSON value, in a producer that has the names of jobs.py."""
        return json.loads(self.python("-c", f"from jobs import *\nprint(json.dumps({expression}))"))

    def error_of(self, expression):
        """The last line of the traceback with which it ends such a producer."""
        done = self.project.run(sys.executable, "-c", f"from jobs import *\n{expression}", env=self.env)
        assert done.returncode == 1, done.stdout + done.stderr
        return done.stderr.splitlines()[-1]

    def ctl(self, *words):
        command = sys.executable, "-c", "from forkfetch.admin.cli import main; main()", "--json", *words
        done = self.project.run(*command, env=self.env)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)


def installed(project, stored_format):
    folder = release.folder_of(release.COMMITS[stored_format])
    assert (folder / "installed").exists(), "Run this through `make test-upgrade`."
    return Release(project, folder)


@pytest.fixture
def server(request, tmp_path):
    """A test asks for a Cluster by giving this fixture the parameter "cluster"."""
    if getattr(request, "param", None) == "cluster":
        yield InCluster(request.getfixturevalue("cluster"), "shop")
        return
    with RedisServer(tmp_path / "redis") as started:
        yield started


@pytest.fixture(params=[1, 2], ids="format {}".format)
def earlier(request, project):
    return installed(project, request.param)


@pytest.fixture
def old(project):
    """The last release."""
    return installed(project, 2)


@pytest.fixture
def new(project):
    return Release(project, None)
