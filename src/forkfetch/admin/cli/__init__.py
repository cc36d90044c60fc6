"""The forkfetchctl command. Private."""

from forkfetch.admin.cli.commands import main as main
