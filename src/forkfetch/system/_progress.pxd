from libc.stdint cimport int64_t

cpdef enum Mark:
    UNSTARTED = 0
    RUNNING = 1  # From before its decode until it has succeeded, or Redis has its outcome.
    DONE = 2  # It succeeded, which the next exchange acknowledges.
    MOVED = 3  # Redis has its outcome.
    RECLAIMED = 4  # The master is giving it back.

cdef enum:
    CAPACITY = 1000
    RESULT_BYTES = 262144

cdef struct Entry:
    int64_t state  # The fetch number, then the mark, so that a claim cannot land in a later fetch.
    int64_t text_hash
    int64_t result_start
    int64_t result_end

cdef struct Progress:
    int64_t halted
    int64_t fetch_number
    int64_t count
    int64_t queue
    int64_t fetched_at
    int64_t job_started
    int64_t deadline
    int64_t cancelled
    int64_t results_used
    Entry entries[CAPACITY]
    char results[RESULT_BYTES]


cpdef int64_t hash_of(bytes text) noexcept
cdef void cancel_run(int64_t *deadline, int64_t seen, int64_t *cancelled, int64_t text_hash) noexcept


cdef class Timer:
    cdef int64_t *deadline  # Positive: when to interrupt. Negative: when it was interrupted, or BEING_KILLED.
    cdef int64_t *job_started
    cdef int64_t *cancelled  # The hash of the job whose deadline was brought forward to cancel it.
    cdef int64_t untimed_runs

    cdef int64_t lap(self) noexcept
    cdef void set_deadline(self, double timeout, bint is_job) noexcept
    cdef bint clear_deadline(self) noexcept


cdef class ProgressTable(Timer):
    cdef unsigned char[::1] memory
    cdef Progress *shared

    cdef bint start(self, Py_ssize_t position) noexcept
    cdef void finish(self, Py_ssize_t position, Mark mark) noexcept
    cdef int64_t fetch_ns(self) noexcept


cdef class JobMetrics:
    cdef int64_t[::1] words

    cpdef void record(self, int outcome, int64_t elapsed_ns) noexcept
