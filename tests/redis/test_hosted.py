"""What hosted servers are known to refuse, tried on a server that refuses it too, or is watched for it."""

import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from forkfetch.protocol import scripts
from forkfetch.protocol.scripts import Script
from harness.servers import RedisServer
from tests.redis.every_feature import use_every_feature
from tests.support.connecting import connect
from tests.support.project import Project

MOST_ARGUMENTS = 3999


class Requests(threading.Thread):
    """The words of each request that clients send, by MONITOR."""

    def __init__(self, server):
        super().__init__(daemon=True)
        self.server, self.seen = server, []

    def __enter__(self):
        self.monitor = self.server.client().monitor().__enter__()
        self.start()
        return self.seen

    def run(self):
        while b'"ECHO"' not in (line := self.monitor.connection.read_response()):
            source, _, words = line.partition(b'] "')
            if not source.endswith(b" lua"):
                self.seen.append(words[:-1].split(b'" "'))

    def __exit__(self, *_):
        self.server.client().echo("enough")
        self.join()


@pytest.mark.long
def test_every_feature_works_without_time_and_every_script_declares_a_key(tmp_path):
    with (
        RedisServer(tmp_path / "redis", "--rename-command", "TIME", "") as server,
        Project(tmp_path, server) as project,
    ):
        with Requests(server) as requests:
            use_every_feature(project)
        calls = [words for words in requests if words[0].startswith(b"EVAL")]
        assert len(calls) > 50 and all(int(words[2]) >= 1 for words in calls)
        sources = [words[1] for words in calls if words[0] == b"EVAL" and words[1] != b"return"]
        assert sources and all(source.startswith(b"--!df flags=allow-undeclared-keys,") for source in sources)


def test_the_time_without_time_is_the_servers(tmp_path):
    with RedisServer(tmp_path / "redis", "--rename-command", "TIME", "") as server, connect(server.url) as connection:
        for _ in range(2):
            before = time.time()
            assert before - 0.002 <= float(connection.run(Script("inspect/state", "time"), {})) <= time.time() + 0.002
            server.client().flushall()


@pytest.mark.long
def test_no_request_has_too_many_arguments(project, server):
    jobs = project.define("""
        opened = []

        @app.job(result_ttl=60)
        async def together(number):
            opened or opened.append(asyncio.Event())
            opened.append(number)
            if len(opened) > 3000:
                opened[0].set()
            await opened[0].wait()
            return number
    """)
    with Requests(server) as requests:
        batch = jobs.app.batch(jobs.together.bind(number) for number in range(3000))
        project.burst("--coroutines", 3000, "--prefetch", 1000, "--reaper-count", 100_000)
    assert list(batch.results()) == list(range(3000))
    assert 1000 < max(map(len, requests)) <= MOST_ARGUMENTS


def test_a_script_gets_its_arguments_whole_however_many_they_are(server, monkeypatch):
    source = "function scripts.echo()\n  if ARGV[2] == 'fail' then error('asked to') end\n  return ARGV\nend\n"
    monkeypatch.setitem(scripts.SOURCES, "echo.lua", source)
    echo = Script("echo", "echo")

    @settings(derandomize=True, deadline=None, database=None, max_examples=15)
    @given(st.lists(st.binary(max_size=20), min_size=1, max_size=7), st.sampled_from([3990, 3991, 9000]))
    def check(parts, count):
        payloads = (parts * count)[:count]
        assert connection.run(echo, {}, *payloads) == [b"{}", *payloads]

    with connect(server.url) as connection, Requests(server) as requests:
        check()
        with pytest.raises(Exception, match=r"echo\.lua:2: asked to"):
            connection.run(echo, {}, *[b"fail"] * 5000)
    assert 3990 < max(map(len, requests)) <= MOST_ARGUMENTS
