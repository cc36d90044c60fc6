"""A cron under Django says by which clock it fires."""

import os

import pytest
from django.test import override_settings

from forkfetch import ConfigError
from forkfetch.django import app
from forkfetch.testing import capture


def boot(site, zone, declaration):
    source = f"from django.conf import settings\nfrom forkfetch.django import app\nsettings.TIME_ZONE = {zone!r}\n"
    (site.folder / "nightly.py").write_text(f"{source}@app.{declaration}\ndef report(): ...\n")
    env = {"PYTHONPATH": os.pathsep.join([str(site.folder), os.environ.get("PYTHONPATH", "")])}
    master = site.manage("forkfetch", "--burst", "--workers", 1, env=env, forkfetch={"INCLUDE": ["nightly"]})
    return master.wait(60), master.log


def test_a_cron_with_no_zone_is_refused_at_boot(site):
    status, log = boot(site, "Europe/London", "cron('0 3 * * *')")
    assert status != 0 and "Traceback" not in log
    assert all(text in log for text in ("nightly.report", "tz=settings.TIME_ZONE", 'tz="UTC"'))


@pytest.mark.parametrize(
    ("zone", "declaration"),
    [
        ("Europe/Paris", "cron('0 3 * * *', tz='UTC')"),
        ("Europe/Paris", "cron('0 3 * * *', tz=settings.TIME_ZONE)"),
        ("Europe/Paris", "every(600)"),
        ("Etc/UTC", "cron('0 3 * * *')"),
    ],
)
def test_a_schedule_whose_clock_is_plain_boots(site, zone, declaration):
    assert boot(site, zone, declaration)[0] == 0


def test_a_run_time_cron_with_no_zone_is_refused(shop):
    with override_settings(TIME_ZONE="Asia/Tokyo"), capture(app) as captured:
        with pytest.raises(ConfigError, match=r"tz=settings\.TIME_ZONE"):
            app.schedule("unstated", shop.send.bind(1), cron="0 3 * * *")
        app.schedule("stated", shop.send.bind(1), cron="0 3 * * *", tz="UTC")
        assert list(captured.schedules) == ["stated"]
