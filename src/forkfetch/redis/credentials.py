"""The app's function for logins that expire. What it gives or raises may hold a secret, so neither is ever shown."""

import inspect
import pkgutil
import traceback
from collections.abc import Callable

from forkfetch.errors import ConfigError

Credentials = Callable[[], tuple[str | None, str]]

_EXPECTED = "credentials must be a function that gives (user, password), or its path, like myapp.tokens:fetch."


class NoLogin(Exception):
    pass


def checked(given: object) -> Credentials | str:
    if isinstance(given, str):
        return given.strip()
    if not callable(given):
        raise ConfigError(f"{_EXPECTED} This is of type {type(given).__name__}. A password that lasts goes in the URL.")
    if inspect.iscoroutinefunction(given):
        raise ConfigError(f"{_EXPECTED} It cannot be async, since it is called outside any event loop.")
    return given


def load(given: Credentials | str) -> Credentials:
    if isinstance(given, str):
        try:
            given = checked(pkgutil.resolve_name(given))
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(f"{_EXPECTED} Importing the path that was given raised {type(error).__name__}.") from None
    if isinstance(given, str):
        raise ConfigError(f"{_EXPECTED} The path that was given names a str.")
    return given


def _where(error: BaseException) -> str:
    """The function's own line, which is the first below ours."""
    theirs = traceback.extract_tb(error.__traceback__)[1:]
    return f" at {theirs[0].filename}:{theirs[0].lineno}" if theirs else ""


def fetch(function: Credentials) -> dict[str, str | None]:
    """As options for redis-py."""
    try:
        login: object = function()
    except (Exception, SystemExit) as error:
        cause = f"raised {type(error).__name__}{_where(error)}"
    else:
        match login:
            case (str() | None as user, str() as password):
                if password.strip():
                    return {"username": user and user.strip(), "password": password.strip()}
                cause = "gave an empty password"
            case (user, password):
                cause = f"gave ({type(user).__name__}, {type(password).__name__}), and not (str or None, str)"
            case _:
                cause = f"gave one {type(login).__name__}, and not (user, password)"
    raise NoLogin(f"The credentials function {cause}. Call it yourself to see more, since that may hold a secret.")
