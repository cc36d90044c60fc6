"""The jobs that end their worker."""

import ctypes
import os
import resource
import signal

from chaos import terms
from chaos.app import app, recorded
from chaos.terms import Kind


def _end_worker(kind: Kind, number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with recorded(kind, number):
        if kind not in terms.CULPRITS:
            os.kill(os.getpid(), signal.SIGKILL)
        elif number % 3 == 0:
            ctypes.string_at(0)
        elif number % 3 == 1:
            os.abort()
        else:
            os._exit(3)


@app.job
def poison(number: int) -> None:
    _end_worker(Kind.POISON, number)


@app.job
async def async_poison(number: int) -> None:
    _end_worker(Kind.ASYNC_POISON, number)


@app.job
def culprit(number: int) -> None:
    _end_worker(Kind.CULPRIT, number)


@app.job
async def async_culprit(number: int) -> None:
    _end_worker(Kind.ASYNC_CULPRIT, number)
