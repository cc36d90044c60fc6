# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Keeping track of whose code each thread is in, so that the master knows who blocks the loop or ends the process."""

cimport cython
from libc.signal cimport SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV
from libc.stdint cimport int64_t
from libc.stdlib cimport atexit
from posix.signal cimport SA_ONSTACK, SA_SIGINFO, sigaction, sigaction_t, sigemptyset, siginfo_t
from posix.unistd cimport getpid

from forkfetch._clock cimport clock_ns
from forkfetch.system._atomics cimport store
from forkfetch.system._table cimport JobTable, Summary

from asyncio import _get_running_loop, _set_running_loop

from forkfetch.worker.forks import exit_child

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)

cdef extern from "<signal.h>" nogil:
    enum: SI_USER
    int send_to_this_thread "raise"(int number)

cdef extern from *:
    """
    static __thread int64_t ff_running;
    """
    int64_t running "ff_running"  # The serial of this thread's run.

CANNOT_AWAIT = "A process that an async job has forked cannot await on the worker's loop."

cdef Summary *summary = NULL  # NULL in a process that a job has forked.
cdef sigaction_t earlier_handlers[32]


cdef void forget_table() noexcept:
    global summary
    summary = NULL


cdef void note_culprit(int code) noexcept nogil:
    if summary != NULL and running:
        summary.culprit_code = code
        store(&summary.culprit, running)


cdef void on_exit() noexcept nogil:
    note_culprit(0)


cdef void on_fatal_signal(int number, siginfo_t *info, void *_) noexcept nogil:
    if info.si_code > 0 or (info.si_code != SI_USER and info.si_pid == getpid()):  # kill() picks any thread.
        note_culprit(-number)
    sigaction(number, &earlier_handlers[number], NULL)
    if info.si_code <= 0:  # A fault comes again by itself.
        send_to_this_thread(number)


def install(JobTable table):
    global summary
    cdef sigaction_t action
    cdef int number
    summary = table.summary
    pthread_atfork(NULL, NULL, forget_table)
    atexit(on_exit)
    action.sa_sigaction, action.sa_flags = on_fatal_signal, SA_SIGINFO | SA_ONSTACK
    sigemptyset(&action.sa_mask)
    for number in (SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT):
        sigaction(number, &action, &earlier_handlers[number])


def note_exit():
    note_culprit(0)


def set_running(int64_t serial):
    """For a thread other than the loop's."""
    global running
    running = serial


cdef inline int64_t enter(int64_t serial) noexcept:
    """Returns the serial to go back to, since an eager task steps inside the one that starts it."""
    global running
    cdef int64_t outer = running
    running = serial
    if summary != NULL and serial and not outer:
        store(&summary.step_started, clock_ns())
    if summary:
        store(&summary.on_loop, serial)
    return outer


def switch_to(greenlet, value, int64_t serial):
    """Plain code finds no running loop there, as in a worker that runs one job at a time."""
    cdef int64_t outer = enter(serial)
    loop = _get_running_loop()
    _set_running_loop(None)
    try:
        greenlet.switch(value)
    finally:
        _set_running_loop(loop)
        enter(outer)


cdef class Steps:
    """Stands for a coroutine, and marks each of its steps as a run's."""

    cdef object coroutine
    cdef int64_t serial

    def __init__(self, coroutine, int64_t serial):
        self.coroutine, self.serial = coroutine, serial

    def __getattr__(self, name):  # asyncio and anyio look into a task's coroutine.
        return getattr(self.coroutine, name)

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        return self.step(None, None)

    def send(self, value):
        return self.step(value, None)

    def throw(self, *error):
        return self.step(None, error)

    def close(self):
        self.coroutine.close()

    cdef object step(self, value, tuple error):
        cdef int64_t outer = enter(self.serial)
        waiting_for = ending = None
        try:
            waiting_for = self.coroutine.send(value) if error is None else self.coroutine.throw(*error)
        except BaseException as raised:
            ending = raised
        enter(outer)
        if not summary:  # Its copy of the loop would run the other jobs a second time.
            ending = RuntimeError(CANNOT_AWAIT) if ending is None else ending
            exit_child(None if type(ending) is StopIteration else ending)
        return waiting_for if ending is None else self.end(ending)

    cdef object end(self, ending):
        raise ending


@cython.final
cdef class JobSteps(Steps):
    """Gives `on_end` the result and the error, even SystemExit. A cancellation arrives as `timeout`, once set."""

    cdef object on_end
    cdef public object timeout

    def __init__(self, coroutine, int64_t serial, on_end):
        self.coroutine, self.serial, self.on_end = coroutine, serial, on_end

    def throw(self, *error):
        timeout, self.timeout = self.timeout, None
        return self.step(None, error if timeout is None else (timeout,))

    cdef object end(self, ending):
        if type(ending) is StopIteration:
            self.on_end(ending.value, None)
        else:
            self.on_end(None, ending)
        raise StopIteration
