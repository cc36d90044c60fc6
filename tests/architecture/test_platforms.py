"""Slim images, gVisor and macOS. Each is simulated by taking from Linux what that system lacks."""

from importlib.metadata import requires

from packaging.requirements import Requirement


def required_on(platform):
    wanted = map(Requirement, requires("forkfetch"))
    return {each.name for each in wanted if not each.marker or each.marker.evaluate({"sys_platform": platform})}


def test_a_zone_is_known_in_an_image_with_no_zone_files(project):
    assert "tzdata" in required_on("linux")
    project.define("""
        @app.cron("0 3 * * *", tz="Europe/Paris")
        def nightly(): ...
    """)
    project.burst(env={"PYTHONTZPATH": ""})


def test_a_mac_does_not_install_setproctitle():
    assert required_on("linux") - required_on("darwin") == {"setproctitle"}
