from libc.stdint cimport int64_t

cpdef enum Mark:
    UNSTARTED = 0
    RUNNING = 1  # From before its decode until it has succeeded, or Redis has its outcome.
    DONE = 2  # It succeeded, which the next exchange acknowledges.
    MOVED = 3  # Redis has its outcome.
    RECLAIMED = 4  # It is being given back.

cdef struct Entry:
    int64_t state  # The job's serial and then its mark, so that a claim cannot land on a later job. 0 for no job.
    int64_t text_hash
    int64_t queue
    int64_t list_number
    int64_t fetched_at
    int64_t started
    int64_t sent_in  # The exchange that takes the job off its working list.
    int64_t cancelled  # The hash of the job whose deadline was brought forward to cancel it.
    int64_t knows_of_timeout
    int64_t bytes_start  # Of the payload to show, which the result then replaces.
    int64_t shown_size
    int64_t result_size
    double progress_done
    double progress_total  # NaN until the job reports.

cdef struct Summary:
    int64_t halted
    int64_t used  # How many rows.
    int64_t on_loop  # The serial of the job whose code the event loop is in.
    int64_t step_started
    int64_t culprit  # The serial of the job that is ending the process.
    int64_t culprit_code  # As os.waitstatus_to_exitcode would give it, or 0 for any exit.


cpdef int64_t hash_of(bytes text) noexcept


cdef class JobTable:
    cdef unsigned char[::1] memory
    cdef Summary *summary
    # Positive: when to interrupt. Negative: when the job was interrupted, or BEING_KILLED.
    # They are apart from the entries, since the master reads them all at each turn.
    cdef int64_t *deadlines
    cdef Entry *entries
    cdef char *texts
    cdef Py_ssize_t size
    cdef int64_t credited_until, jobs_held

    cdef Py_ssize_t row_of(self, int64_t serial) noexcept
    cdef object job_at(self, Py_ssize_t at)


cdef class Row:
    cdef JobTable table
    cdef Entry *entry
    cdef int64_t *deadline
    cdef readonly Py_ssize_t number
    cdef int64_t last_lap, untimed_runs, clock_stopped_until

    cdef int64_t lap(self) noexcept
    cdef void set_deadline(self, double timeout, bint is_job) noexcept
    cdef bint clear_deadline(self) noexcept
    cpdef bint keep_result(self, bytes result) noexcept
    cpdef void finish(self, Mark mark) noexcept


cdef class Cursor(Row):
    cdef int64_t first_serial, bytes_used

    cdef bint start(self, Py_ssize_t position) noexcept
    cdef int64_t fetch_ns(self) noexcept
