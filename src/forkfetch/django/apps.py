"""The entry in INSTALLED_APPS."""

import functools
from types import ModuleType

from django.apps import AppConfig
from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import autodiscover_modules

from forkfetch.django import app, settings


@functools.cache  # Tests that override INSTALLED_APPS make every AppConfig again.
def _configure() -> None:
    try:
        app.configure(**settings.for_app())
    except (TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"In the FORKFETCH setting, {error}") from None


class ForkfetchConfig(AppConfig):
    name = "forkfetch.django"
    label = "forkfetch"
    verbose_name = "forkfetch"

    def __init__(self, app_name: str, app_module: ModuleType) -> None:
        super().__init__(app_name, app_module)
        _configure()  # Now, because an application that is listed earlier may enqueue in its ready().

    def ready(self) -> None:
        autodiscover_modules("jobs")
