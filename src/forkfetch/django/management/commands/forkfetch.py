"""manage.py forkfetch."""

import dataclasses
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from forkfetch.api.master import Master
from forkfetch.cli import EXIT_BAD_INPUT
from forkfetch.django import app, connections, settings
from forkfetch.errors import ConfigError
from forkfetch.system.settings import Settings, flag


class Command(BaseCommand):
    help = "Run the jobs of this project. A flag overrides the FORKFETCH setting, which overrides FORKFETCH_<FLAG>."

    def add_arguments(self, parser: CommandParser) -> None:
        for field in dataclasses.fields(Settings):
            metavar = field.metadata["metavar"]
            kind: dict[str, Any] = {"metavar": metavar} if metavar else {"action": "store_true"}
            parser.add_argument(flag(field.name), default=None, help=field.metadata["help"], **kind)

    def handle(self, *args: Any, **options: Any) -> None:
        flags = {field.name: options[field.name] for field in dataclasses.fields(Settings)}
        keywords = settings.for_master() | {name: value for name, value in flags.items() if value is not None}
        try:
            if Settings.read(keywords).no_preload:
                raise ConfigError(
                    "manage.py has already imported the project, so --no-preload cannot work here. "
                    "Set DJANGO_SETTINGS_MODULE and run `forkfetch --no-preload forkfetch.django`."
                )
            connections.close_all()  # A pool that is open has threads, which the master would warn of.
            Master(app, **keywords).serve()
        except ConfigError as error:
            raise CommandError(str(error), returncode=EXIT_BAD_INPUT) from None
