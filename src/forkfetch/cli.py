"""The forkfetch command."""

import atexit
import dataclasses
import gc
import signal
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from forkfetch.api.master import Master
from forkfetch.errors import ConfigError
from forkfetch.logs import output
from forkfetch.master.signals import STOP_SIGNALS
from forkfetch.system.settings import Settings, flag

F = TypeVar("F", bound=Callable[..., Any])

EXIT_BAD_INPUT = 2


def _with_settings(command: F) -> F:
    for field in reversed(dataclasses.fields(Settings)):
        metavar, text = field.metadata["metavar"], field.metadata["help"]
        if metavar and field.default not in (None, dataclasses.MISSING):
            text += f" Default: {field.default}."
        command = click.option(flag(field.name), is_flag=not metavar, default=None, metavar=metavar, help=text)(command)
    return command


@click.command(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.argument("app", metavar="MODULE[:ATTRIBUTE]")
@_with_settings
@click.version_option(package_name="forkfetch")
def main(app: str, **settings: Any) -> None:
    """Run the jobs of the App in MODULE, which is found from the current folder.

    Each flag can also be set as the environment variable FORKFETCH_<FLAG>.
    """
    for number in STOP_SIGNALS:  # Just before and after serve(), there is nothing to clean up.
        signal.signal(number, lambda *_: sys.exit(0))
    atexit.register(gc.freeze)  # The last collections would take a tenth of a second.
    output.keep_until_exit()
    try:
        Master(app, **settings).serve()
    except ConfigError as error:
        click.echo(f"forkfetch: {error}", err=True)
        sys.exit(EXIT_BAD_INPUT)
    finally:
        for number in STOP_SIGNALS:  # Python's own exit would put the deadly default back.
            signal.signal(number, signal.SIG_IGN)
