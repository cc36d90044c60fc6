"""Flags, the environment, and finding the app."""

from datetime import timedelta

import pytest

from forkfetch import App, ConfigError, Master
from forkfetch.system.settings import Queues, Settings
from harness.fleet import COMMAND

TWO_APPS = "from forkfetch import App\none, two = App(), App()"


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("", ["nowhere.jobs"], "There is no module 'nowhere'"),
        ("app = 1", ["mine"], "There is no App in mine."),
        ("app = 1", ["mine:app"], "mine:app is not a forkfetch App."),
        (TWO_APPS, ["mine"], "Choose one: mine:one or mine:two."),
        (TWO_APPS, ["mine", "--no-preload"], "Choose one: mine:one or mine:two."),
        (TWO_APPS, ["mine:one", "--workers", "0"], "--workers must be a whole number, 1 or more"),
    ],
)
def test_bad_input_gets_one_line(project, source, arguments, message):
    (project.folder / "mine.py").write_text(source)
    done = project.run(COMMAND, *arguments)
    assert done.returncode == 2
    [line] = done.stderr.splitlines()
    assert message in line
    assert project.redis.dbsize() == 0


@pytest.mark.parametrize("flags", [(), ("--no-preload",)])
def test_a_module_that_raises_at_import_is_shown_with_its_traceback(project, flags):
    (project.folder / "mine.py").write_text("\nimport not_installed")
    done = project.run(COMMAND, *flags, "mine")
    assert done.returncode == 2
    assert done.stderr.startswith("forkfetch: Importing mine raised ModuleNotFoundError")
    assert done.stderr.count('mine.py", line 2') == 1


def test_a_path_names_a_module_too_and_the_banner_says_what_runs(project):
    project.define()
    done = project.run(COMMAND, "./jobs.py", env={"FORKFETCH_BURST": " Yes ", "FORKFETCH_WORKERS": "2"})
    assert done.returncode == 0
    for line in (f"Redis:   {project.url}", "Queues:  default", "Workers: 2", "jobs.noop"):
        assert line in done.stderr


def test_a_keyword_ranks_above_the_environment(monkeypatch):
    monkeypatch.setenv("FORKFETCH_WORKERS", "3")
    monkeypatch.setenv("FORKFETCH_REAPER", " LUA\r\n")
    monkeypatch.setenv("FORKFETCH_TIMEOUT", " ")
    settings = Settings.read({"workers": 5, "heartbeat_ttl": timedelta(minutes=1)})
    assert (settings.workers, settings.reaper, settings.timeout, settings.heartbeat_ttl) == (5, "lua", None, 60)


@pytest.mark.parametrize("blank", ["", " "])
def test_an_empty_list_of_queues_is_not_taken_for_every_queue(monkeypatch, blank):
    _, [problem] = Settings.read({}).with_late({"FORKFETCH_QUEUES": blank}, {})
    assert problem.startswith("FORKFETCH_QUEUES must be")
    monkeypatch.setenv("FORKFETCH_QUEUES", blank)
    with pytest.raises(ConfigError, match=r"^FORKFETCH_QUEUES must be"):
        Master(App())


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("FORKFETCH_MAX_JOBS", "many")
    with pytest.raises(ConfigError, match=r"FORKFETCH_MAX_JOBS must be a whole number.*'many'"):
        Master(App())


@pytest.mark.parametrize(
    ("given", "queues"),
    [
        ("a, b,", Queues(("a", "b"))),
        (["a", "b:c"], Queues(("a", "b:c"))),
        ("a = 3, b", Queues(("a", "b"), (3, 1))),
        ({"a": 3, "b": 1}, Queues(("a", "b"), (3, 1))),
    ],
)
def test_queues(given, queues):
    assert Settings.read({"queues": given}).queues == queues


@pytest.mark.parametrize(
    "option",
    [
        {"queues": "a,a"},
        {"queues": "a=0"},
        {"queues": ","},
        {"queues": 7},
        {"queues": [7]},
        {"prefetch": 1001},
        {"workers": 1.5},
        {"timeout": "nan"},
        {"shutdown_timeout": -1},
        {"heartbeat_ttl": 0.1},
        {"http": "localhost"},
        {"log_format": "xml"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_with_its_flag(option):
    with pytest.raises(ConfigError, match=f"^--{next(iter(option)).replace('_', '-')} must be "):
        Master(App(), **option)


@pytest.mark.parametrize("flags", [(), ("--no-preload",)], ids=["preloaded", "not preloaded"])
def test_variables_that_the_import_sets_apply_below_the_flags_or_say_why_not(project, flags):
    project.define(f"""
        if "LOADS_DOTENV" in os.environ:
            os.environ.update(
                REDIS_URL={project.url!r}, FORKFETCH_QUEUES="mail,defualt", FORKFETCH_WORKERS="3", FORKFETCH_BURST="1",
                FORKFETCH_PREFETCH="many", FORKFETCH_RELOAD="1", FORKFETCH_THREAD="2",
            )
    """)
    project.push("jobs.quick", "served", queue="mail"), project.push("jobs.quick", "not served")
    master = project.start(*flags, env={"LOADS_DOTENV": "1", "REDIS_URL": ""})
    assert master.wait(60) == 0
    assert project.values("done") == ["served"] and "Workers: 1" in master.log
    assert [line.split("] ", 1)[1] for line in master.log.splitlines() if "WARNING" in line] == [
        "--queues has 'mail', where the app declares no job. Its jobs are on default.",
        "--queues has 'defualt', where the app declares no job. Did you mean 'default'?",
        "The app's import set FORKFETCH_RELOAD, which is too late. Give --reload instead.",
        "FORKFETCH_PREFETCH must be a whole number, 1 or more and at most 1000, not 'many'. "
        "The app's import set that, and it is ignored.",
        "FORKFETCH_THREAD is not a setting. Did you mean FORKFETCH_THREADS?",
    ]


@pytest.mark.parametrize("queues", ["default", "default,slow", "mail=2,default=1"])
def test_queues_that_look_meant_give_no_warning(queues):
    assert list(Settings.read({"queues": queues}).queues.warnings(["default", "mail", "reports"])) == []
