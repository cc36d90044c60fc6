"""The job's body for threads and greenlets."""

import time
from http.client import HTTPConnection
from time import monotonic

from benchmarks.apps.waiting import HTTP_PORT, SECONDS
from benchmarks.apps.work import ran

# Not one for each thread: a gevent pool starts a new greenlet for every job, which would lose its connection.
idle: list[HTTPConnection] = []


def sleep(n: int) -> None:
    time.sleep(SECONDS)
    ran[n] = monotonic()


def call(n: int) -> None:
    try:
        connection = idle.pop()
    except IndexError:
        connection = HTTPConnection("127.0.0.1", HTTP_PORT)
    connection.request("GET", "/")
    assert connection.getresponse().read() == b"ok"
    idle.append(connection)
    ran[n] = monotonic()


work = call if HTTP_PORT else sleep
