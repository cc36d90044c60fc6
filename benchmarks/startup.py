"""What a command does before its first trial."""

import signal
import subprocess
import sys
from collections.abc import Iterable

from benchmarks.contenders.contender import Contender
from benchmarks.contenders.install import install
from harness import release
from harness.servers import server_binary


def unwind_on_signals() -> None:
    """As on Ctrl-C, so that no worker or Redis is left behind."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def prepare(contenders: Iterable[Contender], *, last_release: bool = False) -> None:
    if sys.platform != "linux":
        sys.exit("The benchmark reads /proc for memory and CPU, so it needs Linux.")
    try:
        server_binary()
        if last_release:
            release.install()
        for contender in contenders:
            install(contender)
    except (RuntimeError, FileNotFoundError, subprocess.CalledProcessError) as error:
        sys.exit(str(error))
