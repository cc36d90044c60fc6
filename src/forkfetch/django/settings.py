"""The FORKFETCH setting: App's and Master's keywords, in capitals."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from forkfetch.api.app import App
from forkfetch.api.master import Master


def _keywords_of(function: Callable[..., object]) -> set[str]:
    return {name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY}


_OF_APP = _keywords_of(App)
_OF_MASTER = _keywords_of(Master) - _OF_APP


def as_keywords(given: object, known: Collection[str], where: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise ImproperlyConfigured(f"{where} must be a dict, not a {type(given).__name__}.")
    keywords = {str(name).strip().lower().replace("-", "_"): value for name, value in given.items()}
    for name in keywords:
        if name not in known:
            choices = difflib.get_close_matches(name, known, n=1) or sorted(known)
            raise ImproperlyConfigured(f"{where} has no key {name.upper()}. Use {', '.join(choices).upper()}.")
    return keywords


def _read(wanted: set[str]) -> dict[str, Any]:
    keywords = as_keywords(getattr(settings, "FORKFETCH", {}), _OF_APP | _OF_MASTER, "The FORKFETCH setting")
    return {name: value for name, value in keywords.items() if name in wanted}


def for_app() -> dict[str, Any]:
    return _read(_OF_APP)


def for_master() -> dict[str, Any]:
    return _read(_OF_MASTER)
