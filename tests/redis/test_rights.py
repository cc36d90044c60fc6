"""Users that lack a right and servers that lack a command: refused at boot, or explained when it is met."""

import re
import socket
from pathlib import Path

import pytest

from forkfetch import App, EnqueueError
from forkfetch.protocol import rights
from forkfetch.redis import Connection, address
from forkfetch.redis.errors import Forbidden, Misconfigured, Refused
from harness.fleet import COMMAND
from harness.servers import RedisServer
from tests.redis.test_connecting import check, diagnosis, everyone_is_told, refusal, works_through
from tests.support.project import Project
from tests.support.state import locks

NEEDED = " ".join(rights.NEEDED.values()).split()
SIDEKIQS = "~queues", "~schedule", "~retry", "~dead", "~processes", "~stat:*"
HEARTBEATS = f"~{socket.gethostname()}:*"


def user(project, *rules):
    """The URL of one that has just these."""
    project.redis.execute_command("ACL", "SETUSER", "me", "reset", "on", ">pw", *rules)
    return project.server.url.replace("//", "//me:pw@")


def test_the_table_has_every_command_in_the_store(server):
    folder = Path(rights.__file__).parent
    source = "".join(path.read_text() for path in (*folder.rglob("*.py"), *folder.rglob("*.lua")))
    with Connection(address.parse(server.url)) as connection:
        commands = {each[0].decode().upper() for each in connection.call("COMMAND")}
    used = set(re.findall(r"""["']([A-Z]+)["']""", source)) & commands
    listed = [*NEEDED, *rights.WITH_FALLBACK.split(), *rights.FOR_TOOLS.split(), rights.FOR_LANES]
    listed.append(rights.FOR_THE_MIGRATION)
    assert {"LMOVE", "HSETNX", "BLMOVE"} <= used <= set(listed) <= commands
    assert len(listed) == len(set(listed))


def test_the_manual_lists_the_table():
    manual = (Path(__file__).parents[2] / "docs" / "redis.md").read_text()
    assert re.findall(r"\+(\w+)", re.search(r"```text\n(.*?)```", manual, re.DOTALL)[1]) == sorted(
        map(str.lower, NEEDED)
    )


def test_each_needed_command_is_missed_and_named(project):
    for name in NEEDED:
        with pytest.raises(Misconfigured, match=rf"may not run {name}\. Add \+{name.lower()} to"):
            check(user(project, "~*", "+@all", f"-{name}"))


def test_the_needed_commands_are_enough_for_a_master(project):
    project.url = user(project, "~*", *(f"+{name}" for name in NEEDED))
    jobs = project.define("tracked = app.job(lambda: 7, name='t', result_ttl=60, unique=Unique())")
    master = project.start().wait_until_idle()
    assert jobs.tracked.using(delay=0.01).enqueue().result(timeout=30) == 7
    assert master.stop() == 0
    assert "WARNING" not in master.log and "ERROR" not in master.log


@pytest.mark.parametrize("reaper", ["python", "lua"])
def test_a_reaper_that_may_not_scan_the_records_warns_and_still_frees_a_lost_lock(project, reaper):
    project.url = user(project, "~*", *(f"+{name}" for name in NEEDED))
    jobs = project.define("single = app.job(noop, name='single', unique=Unique())")
    kept, lost = jobs.single.using(delay=3600).enqueue(1), jobs.single.enqueue(2)
    project.redis.delete("queue:default")
    master = project.start("--reaper", reaper)
    master.wait_for_log(f"Freed the unique lock of single jid={lost.jid}")
    assert locks(project) == [kept.jid]
    assert "Without HSCAN" in master.log and "ERROR" not in master.log


def test_a_user_without_time(project):
    url = user(project, "~*", "+@all", "-time", "-hsetnx")
    assert "Add +hsetnx +time to its ACL" in refusal(project, url)
    doctor = project.run(COMMAND.with_name("forkfetchctl"), "doctor", "--redis-url", url)
    assert doctor.returncode == 1 and "+hsetnx +time" in doctor.stdout
    with pytest.raises(EnqueueError, match=r"needs more rights.*Add (\+time|the command that Redis's ACL LOG names)"):
        App(redis_url=url).enqueue("any", delay=5)


@pytest.mark.parametrize(
    ("patterns", "named"),
    [
        (["~forkfetch:*"], socket.gethostname()),
        (["~forkfetch:*", "~queue:*", *SIDEKIQS], socket.gethostname()),
        (["~forkfetch:*", "~queue:other", HEARTBEATS, *SIDEKIQS], "'queue:default'"),
        (["~forkfetch:[^w]*", "~queue:*", HEARTBEATS, *SIDEKIQS], "'forkfetch:working:"),
    ],
)
def test_a_user_that_is_limited_to_some_keys(project, patterns, named):
    url = user(project, "+@all", *patterns)
    for text in (refusal(project, url), diagnosis(url)):
        assert named in text and "Add ~* to its ACL" in text
    assert project.redis.keys() == []


def test_a_user_that_has_another_apps_keys(project):
    everyone_is_told(project, user(project, "+@all", "~myapp:*"), r"needs more rights.*Add ~\* to its ACL")


def test_a_user_that_has_just_the_keys_that_are_used(project):
    works_through(project, user(project, "+@all", "~forkfetch:*", "~queue:default", HEARTBEATS, *SIDEKIQS))
    with pytest.raises(EnqueueError, match=r"needs more rights.*Add ~\* to its ACL"):
        App(redis_url=project.url).enqueue("any", queue="other")


@pytest.mark.parametrize("rule", ["+multi", "-multi", "-discard", "-@transaction"])
def test_the_check_runs_none_of_the_commands(project, rule):
    assert check(user(project, "~*", "+@all", rule))
    assert project.redis.keys() == []
    assert "cmdstat_time" not in project.redis.info("commandstats")
    with pytest.raises(Misconfigured, match="may not read and write"):
        check(user(project, "~forkfetch:*", "+@all", rule))


def test_a_full_redis_hides_no_missing_right(project):
    url = user(project, "~*", "+@all", "-hset")
    project.redis.config_set("maxmemory", 1)
    with pytest.raises(Misconfigured, match="may not run HSET"):
        check(url)


def test_a_renamed_command(tmp_path):
    with RedisServer(tmp_path / "redis", "--rename-command", "SADD", "x") as server, Project(tmp_path, server) as made:
        for text in (refusal(made, server.url), diagnosis(server.url)):
            assert re.search(r"has no SADD.*rename-command", text)
        with pytest.raises(EnqueueError, match=r"lacks a command.*rename-command"):
            App(redis_url=server.url).enqueue("any")


def test_a_right_that_is_taken_away_later_is_explained_and_waited_for(project):
    project.url = user(project, "~*", "+@all")
    jobs = project.define()
    master = project.start().wait_until_idle()
    project.redis.execute_command("ACL", "SETUSER", "me", "-time")
    master.wait_for_log("needs more rights")
    project.redis.execute_command("ACL", "SETUSER", "me", "+time")
    jobs.quick.enqueue()
    project.wait_for("done")
    assert master.stop() == 0


@pytest.mark.parametrize(
    "script", ["return redis.call({})", "return redis.error_reply('user_script:12: ' .. redis.pcall({}).err)"]
)
def test_a_refusal_inside_a_script_is_explained_and_never_said_to_have_done_nothing(project, script):
    with Connection(address.parse(user(project, "~ours", "+@all", "-time"))) as connection:
        for call, fix in {"'TIME'": r"\+time|the command", "'GET', 'theirs'": r"~\*"}.items():
            with pytest.raises(Forbidden, match=rf"needs more rights.*user_script.*Add ({fix})") as error:
                connection.call("EVAL", script.format(call), 0)
            assert not isinstance(error.value, Misconfigured)


@pytest.mark.parametrize("queue", ["BUSY", "READONLY", "NOAUTH", "NOPERM", "unknown command"])
def test_a_key_of_the_wrong_type_is_a_plain_refusal_whatever_its_name(server, queue):
    with Connection(address.parse(server.url)) as connection, pytest.raises(Refused) as error:
        connection.call("EVAL", "return redis.error_reply(ARGV[1])", 0, f"user_script:12: WRONGTYPE at queue:{queue}")
    assert type(error.value) is Refused
