"""Add "forkfetch.django" to INSTALLED_APPS, and declare jobs on this `app` in each application's jobs.py."""

import importlib

from forkfetch.api.app import App
from forkfetch.api.schedules import Timing

__all__ = ["app"]


class _DjangoApp(App):
    def _import_included(self) -> None:
        """Whatever is about to run jobs calls this first, so it is where a process gets ready for them."""
        startup = importlib.import_module("forkfetch.django.startup")  # It imports this module.
        startup.set_up_django()
        super()._import_included()
        for name, timing in self._registry.crons.items():
            self._check_timing(name, timing)
        startup.prepare_to_run_jobs()

    def _check_timing(self, name: str, timing: Timing) -> None:
        importlib.import_module("forkfetch.django.startup").refuse_unstated_zone(name, timing)

    def _warnings(self) -> list[str]:
        return [*super()._warnings(), *importlib.import_module("forkfetch.django.startup").modules_left_out()]


app: App = _DjangoApp()
app._registry.include_setting = 'FORKFETCH["INCLUDE"]'
