"""Run fractal.py's jobs, kill a worker and then everything, and check that the picture is whole.

It works in a temporary folder, on the embedded server that forkfetch starts there.
"""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import redis
from fractal import ROWS, draw_row

T = TypeVar("T")

SOCKET = ".forkfetch/redis.sock"
masters: list[subprocess.Popen[bytes]] = []


def say(text: str) -> None:
    print(f"\n>>> {text}", flush=True)


def wait_for(condition: Callable[[], T], what: str) -> T:
    deadline = time.monotonic() + 60
    while not (value := condition()):
        if time.monotonic() > deadline or masters[-1].poll() is not None:
            sys.exit(f"The demo failed while waiting for {what}.")
        time.sleep(0.005)
    return value


def start_master(*flags: str) -> subprocess.Popen[bytes]:
    arguments = ["--workers", "2", *flags, "fractal"]
    say(f"forkfetch {' '.join(arguments)}")
    masters.append(subprocess.Popen([Path(sys.executable).with_name("forkfetch"), *arguments]))
    return masters[-1]


def server_pid() -> int | None:
    with contextlib.suppress(redis.RedisError), redis.Redis(unix_socket_path=SOCKET) as client:
        return int(client.info("server")["process_id"])
    return None


def starts() -> list[tuple[int, int]]:
    """Each run so far: its row and its worker's pid."""
    return [(int(row), int(pid)) for row, pid in map(str.split, Path("starts").read_text().splitlines())]


def worker_drawing(row: int) -> int:
    return wait_for(lambda: dict(starts()).get(row), f"row {row} to start")


def kill_everything(master: subprocess.Popen[bytes], server: int) -> None:
    master.send_signal(signal.SIGSTOP)  # So that it cannot react to the others' deaths.
    latest_workers = list(dict.fromkeys(pid for _, pid in reversed(starts())))[:2]
    for pid in (*latest_workers, server, master.pid):
        os.kill(pid, signal.SIGKILL)
    master.wait()


def demonstrate() -> None:
    Path("starts").touch()
    master = start_master()
    server = wait_for(server_pid, "the embedded server")
    say(f"Enqueueing {draw_row.enqueue_many((row,) for row in range(ROWS))} jobs: one for each row of a picture.")

    worker = worker_drawing(6)
    os.kill(worker, signal.SIGKILL)
    say(f"kill -9 {worker}: the worker that was drawing row 6.")

    worker_drawing(12)
    kill_everything(master, server)
    say("kill -9 everything, in the middle of row 12: the workers, the master and Redis itself.")

    start_master("--burst").wait()
    rows = [Path(f"{row}.row") for row in range(ROWS)]
    if missing := [row.stem for row in rows if not row.exists()]:
        sys.exit(f"The demo failed: rows {', '.join(missing)} were never drawn.")
    print("", *(row.read_text() for row in rows), sep="\n")
    again = [str(row) for row, runs in Counter(row for row, _ in starts()).items() if runs > 1]
    say(f"All {ROWS} jobs finished. Rows {', '.join(again)} were cut short and ran again.")


def main() -> None:
    for name in [name for name in os.environ if name == "REDIS_URL" or name.startswith("FORKFETCH_")]:
        del os.environ[name]
    os.environ["PYTHONPATH"] = str(Path(__file__).resolve().parent)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        try:
            demonstrate()
        finally:
            for master in masters:
                master.terminate()
                master.wait()


if __name__ == "__main__":
    main()
