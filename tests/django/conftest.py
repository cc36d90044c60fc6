"""The tests run inside the project in site/, as its web process would, and start its masters through manage.py."""

import json
import sys
from pathlib import Path

import django
import pytest
from django.core.management import call_command
from django.db import connections

from harness.servers import RedisServer
from tests.django.postgres import PostgresServer
from tests.support.project import Project

SITE = Path(__file__).with_name("site")

collect_ignore = ["site"] + (["test_tasks.py", "test_task_endings.py"] if django.VERSION < (6, 0) else [])


class Site(Project):
    """`settings` are merged into those of site/settings.py."""

    def manage(self, *arguments, env=None, **settings):
        env = {"OVERRIDES": json.dumps(settings), **(env or {})}
        return self.spawn(sys.executable, SITE / "manage.py", *arguments, env=env)

    def environment(self, **extra):
        environment = super().environment(**extra)
        del environment["REDIS_URL"]  # It has to come from the settings.
        return environment


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def site_redis(tmp_path_factory, postgres):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server, pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SITE)
        patch.setenv("DJANGO_SETTINGS_MODULE", "settings")
        patch.setenv("SITE_REDIS", server.url)
        patch.setenv("SITE_POSTGRES_PORT", str(postgres.port))
        django.setup()
        call_command("migrate", run_syncdb=True, verbosity=0)
        yield server


@pytest.fixture
def site(tmp_path, site_redis):
    with Site(tmp_path, site_redis) as made:
        made.redis.flushall()
        call_command("flush", interactive=False, verbosity=0)
        yield made
        connections.close_all()


@pytest.fixture
def shop(site):
    return sys.modules["shop.jobs"]  # Nothing but discovery has imported it.
