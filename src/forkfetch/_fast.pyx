# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""What runs once per job: fetch, decode, call, acknowledge, and the table that shows it to the master."""

from cpython.contextvars cimport PyContext_CopyCurrent, PyContext_Enter, PyContext_Exit
from cpython.object cimport PyObject_Call
from libc.stdint cimport int64_t
from posix.unistd cimport _exit, pause

from forkfetch._clock cimport clock_ns
from forkfetch.encoding._depth cimport nested_past

cdef extern from "Python.h":
    bint PyCoro_CheckExact(object value)

cdef extern from "<pthread.h>":
    int pthread_atfork(void (*prepare)() noexcept, void (*parent)() noexcept, void (*child)() noexcept)

cdef extern from *:
    """
    #define ff_load(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define ff_store(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
    #define ff_swap(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
    """
    int64_t load "ff_load"(int64_t *word)
    void store "ff_store"(int64_t *word, int64_t value)
    int64_t swap "ff_swap"(int64_t *word, int64_t value)
    bint compare_and_swap "__sync_bool_compare_and_swap"(int64_t *word, int64_t old, int64_t new)

cpdef enum Mark:
    UNSTARTED = 0
    RUNNING = 1  # From before its decode until Redis has any outcome other than plain success.
    DONE = 2  # Plain success, to be acknowledged with the next fetch.
    MOVED = 3  # Another outcome, confirmed by Redis.
    RECLAIMED = 4  # The master is giving it back.

cdef enum:
    CAPACITY = 1000
    MARK_BITS = 3
    BEING_KILLED = -1
    FETCH_TARGET_NS = 5_000_000
    BUCKETS = 10
    OUTCOMES = 5

MAX_FETCH = CAPACITY
METRIC_WORDS = OUTCOMES + 1 + BUCKETS

cdef int64_t forks = 0


cdef void count_fork() noexcept:
    global forks
    forks += 1


pthread_atfork(NULL, NULL, count_fork)


cpdef int64_t next_fetch_size(int64_t size, int64_t ran, int64_t elapsed_ns, int64_t most) noexcept:
    """As many jobs as fit in about 5 ms, at most doubling, and growing only after a full fetch."""
    cdef int64_t fitting = FETCH_TARGET_NS * ran // max(elapsed_ns, 1)
    return max(1, min(fitting, 2 * size if ran == size else size, most))


cdef struct Entry:
    int64_t state  # The fetch number, then the mark, so that a claim cannot land in a later fetch.
    int64_t text_hash

cdef struct Progress:
    int64_t halted
    int64_t fetch_number
    int64_t count
    int64_t queue
    int64_t fetched_at
    int64_t job_started
    int64_t deadline  # Positive: when to interrupt. Negative: when it was interrupted, or BEING_KILLED.
    Entry entries[CAPACITY]

TABLE_BYTES = sizeof(Progress)


cdef class ProgressTable:
    """One worker's progress through the jobs that it fetched, in memory that it shares with the master."""

    cdef unsigned char[::1] memory
    cdef Progress *shared
    cdef public object finish  # Runs a coroutine that a call returns.

    def __init__(self, unsigned char[::1] memory):
        self.memory = memory
        self.shared = <Progress *>&memory[0]

    def reset(self):
        self.shared.halted = self.shared.fetch_number = self.shared.count = self.shared.deadline = 0

    def halt(self):
        store(&self.shared.halted, 1)

    def forget_fetch(self):
        store(&self.shared.count, 0)

    @property
    def halted(self):
        return load(&self.shared.halted) != 0

    @property
    def fetch_number(self):
        return load(&self.shared.fetch_number)

    @property
    def count(self):
        return load(&self.shared.count)

    @property
    def queue(self):
        return load(&self.shared.queue)

    @property
    def fetch_age(self):
        return (clock_ns() - load(&self.shared.fetched_at)) / 1e9

    @property
    def job_age(self):
        return (clock_ns() - load(&self.shared.job_started)) / 1e9

    @property
    def interrupted(self):
        return load(&self.shared.deadline) < 0

    def entries(self):
        return [
            (self.shared.entries[at].text_hash, load(&self.shared.entries[at].state) % (1 << MARK_BITS))
            for at in range(<int64_t>self.count)
        ]

    def reclaim_unstarted(self, int64_t fetch_number):
        cdef int64_t at, base = fetch_number << MARK_BITS
        for at in reversed(range(<int64_t>self.count)):
            compare_and_swap(&self.shared.entries[at].state, base + <int>UNSTARTED, base + <int>RECLAIMED)

    def claim_interrupt(self):
        """True, once, when the running job is past its timeout."""
        cdef int64_t deadline = load(&self.shared.deadline), now = clock_ns()
        return 0 < deadline < now and compare_and_swap(&self.shared.deadline, deadline, -now)

    def claim_kill(self, double grace):
        """True, once, when an interrupted job has run on for `grace`. The worker then starts no other."""
        cdef int64_t deadline = load(&self.shared.deadline)
        if deadline >= BEING_KILLED or clock_ns() + deadline < grace * 1e9:
            return False
        return compare_and_swap(&self.shared.deadline, deadline, BEING_KILLED)

    cpdef call(self, function, tuple args, dict kwargs, double timeout):
        """Call users' code in a context of its own, under the master's watch if `timeout` is not 0."""
        cdef int64_t forks_before = forks
        context = PyContext_CopyCurrent()
        PyContext_Enter(context)
        if timeout:
            store(&self.shared.deadline, clock_ns() + <int64_t>(timeout * 1e9))
        try:
            result = PyObject_Call(function, args, kwargs) if kwargs else function(*args)
            return self.finish(result) if PyCoro_CheckExact(result) else result
        except BaseException as error:
            if forks != forks_before:
                code = (error.code or 0) if isinstance(error, SystemExit) else 1
                _exit(code if isinstance(code, int) else 1)
            raise
        finally:
            if forks != forks_before:  # A process that the job forked must not become a second worker.
                _exit(0)
            if timeout and swap(&self.shared.deadline, 0) == BEING_KILLED:
                while True:
                    pause()
            PyContext_Exit(context)


cdef class JobMetrics:
    """One job's shared counters: each outcome, total nanoseconds, then buckets from 1 ms up by fours."""

    cdef int64_t[::1] words

    def __init__(self, int64_t[::1] words):
        self.words = words

    cpdef void record(self, int outcome, int64_t elapsed_ns) noexcept:
        cdef int64_t bucket = 0, bound = 1_000_000
        while elapsed_ns > bound and bucket < BUCKETS:
            bucket += 1
            bound *= 4
        self.words[outcome] += 1
        self.words[OUTCOMES] += elapsed_ns
        if bucket < BUCKETS:
            self.words[OUTCOMES + 1 + bucket] += 1


cdef class Route:
    """How to run a job that needs nothing but a call and an acknowledgement."""

    cdef object function, decode_positional, decode_any
    cdef double timeout
    cdef JobMetrics of_job

    def __init__(self, function, decode_positional, decode_any, double timeout, JobMetrics of_job):
        self.function = function
        self.decode_positional = decode_positional
        self.decode_any = decode_any
        self.timeout = timeout
        self.of_job = of_job


cdef class Loop:
    """`run_other(payload)` takes what no route fits, and returns whether it is to be acknowledged.

    `on_raise(payload, error, elapsed_ns)` takes a routed job's exception.
    """

    cdef ProgressTable table
    cdef dict routes
    cdef object decode, run_other, on_raise
    cdef Py_ssize_t max_bytes, max_nesting
    cdef int64_t prefetch, size
    cdef list held, done
    cdef readonly bytes running
    cdef readonly int64_t jobs_run
    cdef public bint abandoned

    def __init__(self, table, routes, decode, run_other, on_raise, max_bytes, max_nesting, prefetch):
        self.table, self.routes, self.decode = table, routes, decode
        self.run_other, self.on_raise = run_other, on_raise
        self.max_bytes, self.max_nesting, self.prefetch = max_bytes, max_nesting, prefetch
        self.size = 1
        self.held, self.done = [], []

    cpdef forget_done(self):
        self.done.clear()

    def fetch(self, resp, tuple command, int64_t most):
        """Acknowledge the last batch and fetch the next. Returns its size, or None if the fence is shut.

        `command` is fetch.lua's call up to the fetch number.
        """
        cdef Progress *shared = self.table.shared
        cdef int64_t at, fetch_number = shared.fetch_number + 1
        command += (shared.queue, fetch_number, min(self.size, most), *self.done)
        self.forget_done()  # If the reply is lost, the table still knows.
        self.abandoned = False
        reply = resp.request(command)
        if reply is None:
            return None
        self.held = reply
        store(&shared.count, 0)
        shared.queue = self.held.pop()
        for at in range(len(self.held)):
            shared.entries[at].text_hash = hash(self.held[at])
            store(&shared.entries[at].state, fetch_number << MARK_BITS)
        shared.fetched_at = shared.job_started = clock_ns()
        store(&shared.fetch_number, fetch_number)
        store(&shared.count, len(self.held))
        if not self.held:
            self.size = 1
        return len(self.held)

    def run(self):
        """Run the batch. Whatever this leaves unstarted, the next fetch gives back."""
        cdef Progress *shared = self.table.shared
        cdef int64_t ran = 0, base = shared.fetch_number << MARK_BITS
        cdef int64_t *state
        for payload in self.held:
            state = &shared.entries[ran].state
            if load(&shared.halted) or not compare_and_swap(state, base + <int>UNSTARTED, base + <int>RUNNING):
                break
            if self.run_one(payload):
                store(state, base + <int>DONE)
                self.done.append(payload)
            else:
                store(state, base + <int>MOVED)
            ran += 1
            if self.abandoned or shared.job_started - shared.fetched_at > 2 * FETCH_TARGET_NS:
                break
        self.held.clear()
        self.jobs_run += ran
        self.size = next_fetch_size(self.size, ran, shared.job_started - shared.fetched_at, self.prefetch)

    cdef bint run_one(self, bytes payload) except -1:
        cdef Route route = None
        cdef tuple args = None
        cdef dict kwargs = None
        if len(payload) <= self.max_bytes and not nested_past(payload, self.max_nesting):
            try:
                envelope = self.decode(payload)
                route = self.routes.get(envelope.name)
                if route is not None:
                    if not envelope.kwargs:
                        try:
                            args = route.decode_positional(envelope.args)
                        except ValueError:
                            pass  # Perhaps it leaves some parameters to their defaults.
                    if args is None:
                        args, kwargs = route.decode_any(envelope.args, envelope.kwargs)
            except Exception:
                route = None  # run_other finds out what is special or wrong.
        if route is None:
            acknowledge = self.run_other(payload)
            self.lap()
            return acknowledge
        self.running = payload
        try:
            self.table.call(route.function, args, kwargs, route.timeout)
        except BaseException as error:
            self.on_raise(payload, error, self.lap())
            self.lap()
            return False
        finally:
            self.running = None
        route.of_job.record(0, self.lap())
        return True

    cdef inline int64_t lap(self) noexcept:
        cdef int64_t started = self.table.shared.job_started
        self.table.shared.job_started = clock_ns()
        return self.table.shared.job_started - started
