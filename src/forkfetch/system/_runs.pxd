from libc.stdint cimport int64_t

from forkfetch.system._progress cimport Timer

cdef enum:
    MOST_ROWS = 16384  # A run's serial is its row's number plus a multiple of this.
    TEXT_BYTES = 432

cdef struct Row:
    int64_t serial  # 0 while it holds no job.
    int64_t is_done
    int64_t text_hash
    int64_t queue
    int64_t sent_in  # The exchange that takes its job off the working list.
    int64_t started
    int64_t heard  # The worker knows of its timeout.
    int64_t cancelled
    int64_t size
    double progress_done
    double progress_total  # NaN until the job reports.
    char text[TEXT_BYTES]  # Its payload, to show. Once it is done, its result.

cdef struct Header:
    int64_t used
    int64_t on_loop  # The serial of the run whose code the event loop is in.
    int64_t step_started
    int64_t culprit  # The serial of the run that is ending the process.
    int64_t culprit_code  # As os.waitstatus_to_exitcode would give it, or 0 for any exit.
    int64_t deadlines[MOST_ROWS]  # As Timer's. Apart from the rows, since the master reads them all at each turn.


cdef class RunTable:
    cdef unsigned char[::1] memory
    cdef Header *header
    cdef Row *rows
    cdef Py_ssize_t size
    cdef int64_t credited_until, runs

    cdef Py_ssize_t row_of(self, int64_t serial) noexcept


cdef class RunRow(Timer):
    cdef RunTable table
    cdef Row *row
    cdef readonly Py_ssize_t number
