"""docs/flags.md against the commands themselves. `python -m tests.operating.test_flags` rewrites its tables."""

from pathlib import Path

import click

from forkfetch import cli
from forkfetch.admin.cli import commands as admin_cli

PAGE = Path(__file__).parents[2] / "docs/flags.md"
MARK = "<!-- The rest is written by `python -m tests.operating.test_flags`. -->\n"
COMMANDS = {
    "forkfetch": cli.main,
    "forkfetchctl": admin_cli.main,
    **{f"forkfetchctl {name}": command for name, command in admin_cli.main.commands.items()},
}


def options_of(command):
    return [param for param in command.params if isinstance(param, click.Option)]


def section(name, command):
    context = click.Context(command, info_name=name)
    is_subcommand = " " in name
    shared = {param.name for param in admin_cli.main.params} if is_subcommand else ()
    lines = [f"{'###' if is_subcommand else '##'} {name}", ""]
    lines += [f"`{name} {' '.join(command.collect_usage_pieces(context))}`", ""]
    lines += [line.strip() for line in command.help.strip().split("\n")]
    records = (option.get_help_record(context) for option in options_of(command) if option.name not in shared)
    rows = [[cell.replace("|", "\\|") for cell in record] for record in records]
    if rows:
        lines += ["", "| flag | meaning |", "|---|---|"]
        lines += [f"| `{flag}` | {meaning.partition('  [')[0]} |" for flag, meaning in rows]
    return "\n".join(lines).replace("FORKFETCH_<FLAG>", "`FORKFETCH_<FLAG>`") + "\n"


def page_as_it_should_be():
    sections = (section(name, command) for name, command in COMMANDS.items())
    return "\n".join([PAGE.read_text().partition(MARK)[0] + MARK, *sections])


def test_the_page_has_every_flag_as_the_commands_define_it():
    assert PAGE.read_text() == page_as_it_should_be(), "Run `python -m tests.operating.test_flags`."


def test_every_flag_is_explained():
    options = [option for command in COMMANDS.values() for option in options_of(command)]
    assert options and [option.name for option in options if not option.help] == []


if __name__ == "__main__":
    PAGE.write_text(page_as_it_should_be())
