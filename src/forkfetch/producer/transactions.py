"""`on_commit`, which is the one part of Django that the rest of forkfetch knows of."""

import importlib
import weakref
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


class Uncommitted:
    """A job or a batch that waits for a commit."""

    def __init__(self) -> None:
        self.is_named = False
        self._fate: dict[str, bool] = {}  # Its setdefault lets only one of two threads decide.

    def decide(self, *, is_sent: bool) -> bool:
        """False if it has been decided the other way."""
        return self._fate.setdefault("is_sent", is_sent) is is_sent

    @property
    def is_cancelled(self) -> bool:
        return self._fate.get("is_sent") is False


class AwaitingCommit:
    """By their ids. After a rollback, an entry lasts only as long as its handle."""

    def __init__(self) -> None:
        self._waiting: weakref.WeakValueDictionary[str, Uncommitted] = weakref.WeakValueDictionary()

    def defer(self, name: str, alias: bool | str, send: Callable[[], object]) -> Uncommitted:
        entry = self._waiting.setdefault(name, Uncommitted())

        def send_unless_cancelled() -> None:
            if entry.decide(is_sent=True):
                self._waiting.pop(name, None)
                send()

        at_commit(alias, send_unless_cancelled)
        return entry

    def cancel(self, name: str) -> Uncommitted | None:
        """None unless it was waiting, and now will not be sent."""
        entry = self._waiting.pop(name, None)
        return entry if entry is not None and entry.decide(is_sent=False) else None
