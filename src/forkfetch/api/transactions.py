"""`on_commit`, which is the one part of Django that the rest of forkfetch knows of."""

import importlib
from collections.abc import Callable
from types import ModuleType

from forkfetch.errors import ConfigError


def from_django(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        raise ConfigError(
            "on_commit waits for a Django transaction, and Django is not installed. Enqueue after your own commit."
        ) from None


def at_commit(alias: bool | str, send: Callable[[], object]) -> None:
    from_django("django.db.transaction").on_commit(send, using=None if alias is True else alias)
