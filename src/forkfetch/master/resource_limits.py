"""Checking at boot that the system's limits can serve --threads and --coroutines."""

import contextlib
import os
import resource

from forkfetch.errors import ConfigError
from forkfetch.system import portable
from forkfetch.system.settings import Settings

_OWN_DESCRIPTORS = 64
_OWN_TASKS = 8  # The master, the housekeeper and their like.


def provide_for(settings: Settings) -> None:
    """A job that waits has a socket at least, so the soft limit on descriptors is raised as far as it goes."""
    runs = settings.threads + settings.coroutines
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < 4 * runs + _OWN_DESCRIPTORS:
        for each in (1, 2, 4):  # macOS refuses more than a limit of its own, which is below the hard one.
            wanted = max(soft, each * runs + _OWN_DESCRIPTORS)
            with contextlib.suppress(OSError, ValueError):
                resource.setrlimit(
                    resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard)
                )
        if (allowed := resource.getrlimit(resource.RLIMIT_NOFILE)[0]) < runs + _OWN_DESCRIPTORS:
            raise ConfigError(
                f"--threads {settings.threads} and --coroutines {settings.coroutines} need "
                f"{runs + _OWN_DESCRIPTORS:,} open files in each worker, and the limit is {allowed:,}. "
                "Lower them, or raise the hard limit (ulimit -Hn, or LimitNOFILE under systemd)."
            )
    needed = settings.workers * (settings.threads + 2) + _OWN_TASKS
    of_user = (
        resource.getrlimit(resource.RLIMIT_NPROC)[0] if portable.LINUX and os.geteuid() else resource.RLIM_INFINITY
    )
    for limit, name in ((of_user, "ulimit -u"), (portable.task_limit(), "the cgroup's pids.max")):
        if limit != resource.RLIM_INFINITY and limit < needed:
            raise ConfigError(
                f"--workers {settings.workers} with --threads {settings.threads} need {needed:,} threads, "
                f"and {name} allows {limit:,}. Lower one of them, or raise that limit."
            )
