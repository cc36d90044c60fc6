# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""What a worker that runs many jobs at once writes for each, in memory that it shares with its master."""

from libc.math cimport NAN, isnan
from libc.string cimport memcpy

from forkfetch._clock cimport clock_ns
from forkfetch.system._atomics cimport compare_and_swap, load, store
from forkfetch.system._progress cimport cancel_run, hash_of

from collections import namedtuple

cdef enum:
    LONG_AGO = -2  # As a deadline: it was interrupted, and its grace is over.

LONGEST_SHOWN, MOST_RUNS = TEXT_BYTES, MOST_ROWS
RunRecord = namedtuple("RunRecord", "serial text_hash queue is_done sent_in timed_out age progress text")
Look = namedtuple("Look", "interrupted stuck one_stuck frozen blocker blocked_for credit blocker_late")


def table_bytes(Py_ssize_t rows):
    return sizeof(Header) + rows * sizeof(Row)


cdef class RunTable:
    def __init__(self, unsigned char[::1] memory):
        self.memory, self.size = memory, (len(memory) - sizeof(Header)) // sizeof(Row)
        self.header, self.rows = <Header *>&memory[0], <Row *>&memory[sizeof(Header)]

    cdef Py_ssize_t row_of(self, int64_t serial) noexcept:
        """-1 if that run has ended."""
        cdef Py_ssize_t at = serial % MOST_ROWS
        if serial <= 0 or at >= load(&self.header.used) or load(&self.rows[at].serial) != serial:
            return -1
        return -1 if load(&self.rows[at].is_done) else at

    @property
    def on_loop(self):
        return load(&self.header.on_loop)

    # The worker's side.

    def add_row(self):
        cdef Py_ssize_t at = self.header.used
        if at == self.size:
            raise IndexError("the table of runs is full")
        self.rows[at].serial = self.header.deadlines[at] = 0
        store(&self.header.used, at + 1)
        return RunRow(self, at)

    def unheard_timeouts(self):
        cdef Py_ssize_t at
        cdef int64_t *deadlines = self.header.deadlines
        return [at for at in range(self.header.used) if load(&deadlines[at]) < 0 and not self.rows[at].heard]

    # The master's side.

    def reset(self):
        self.header.used = self.header.on_loop = self.header.culprit = 0

    @property
    def running(self):
        cdef Py_ssize_t at, count = 0
        for at in range(load(&self.header.used)):
            count += load(&self.rows[at].serial) != 0 and not load(&self.rows[at].is_done)
        return count

    def culprit(self, exit_code):
        """The serial of the run that ended the worker in that way, or 0."""
        return self.header.culprit if exit_code is not None and self.header.culprit_code == min(exit_code, 0) else 0

    def record(self, int64_t serial):
        """None if that run has ended."""
        cdef Py_ssize_t at = self.row_of(serial)
        return None if at < 0 else record_of(self, at)

    def records(self):
        cdef Py_ssize_t at
        return [record_of(self, at) for at in range(load(&self.header.used)) if load(&self.rows[at].serial)]

    def oldest(self, Py_ssize_t most):
        """Of those that are running."""
        cdef Py_ssize_t at
        serials = sorted([load(&self.rows[at].serial) for at in range(load(&self.header.used))])
        rows = [at for serial in serials if (at := self.row_of(serial)) >= 0]
        return [record_of(self, at) for at in rows[:most]]

    def cancel(self, set hashes):
        """For the housekeeper. Returns those of these jobs that are running here."""
        cdef Py_ssize_t at
        cdef int64_t seen, text_hash
        found = set()
        for at in range(load(&self.header.used)):
            seen, text_hash = load(&self.header.deadlines[at]), load(&self.rows[at].text_hash)
            if load(&self.rows[at].serial) and text_hash in hashes:
                cancel_run(&self.header.deadlines[at], seen, &self.rows[at].cancelled, text_hash)
                found.add(text_hash)
        return found

    def look(self, double blocked_after, double grace):
        """Interrupt the runs that are past their timeouts. Time in which one blocks the loop counts for it alone."""
        cdef int64_t now = clock_ns(), blocker = load(&self.header.on_loop), deadline, credit = 0, one_stuck = 0
        cdef int64_t blocked = now - load(&self.header.step_started)
        cdef Py_ssize_t at, blocking = self.row_of(blocker) if blocked > blocked_after * 1e9 else -1
        cdef Py_ssize_t interrupted = 0, stuck = 0
        cdef bint frozen = False
        cdef int64_t *word
        late = None
        if blocking >= 0:
            credit, self.credited_until = min(blocked, now - self.credited_until) & ~1, now
        for at in range(load(&self.header.used)):
            word = &self.header.deadlines[at]
            deadline = load(word)
            if deadline and credit and at != blocking:
                compare_and_swap(word, deadline, deadline + credit if deadline > 0 else deadline - credit)
                deadline = load(word)
            if 0 < deadline < now:
                interrupted += compare_and_swap(word, deadline, -now)
            elif deadline < 0 and at == blocking:
                late = ((now + deadline) / 1e9, bool(load(&self.rows[at].heard)))
            elif deadline < 0 and now + deadline > grace * 1e9:
                if load(&self.rows[at].heard):
                    stuck, one_stuck = stuck + 1, load(&self.rows[at].serial)
                elif blocked > grace * 1e9:  # A loop that still takes steps is only behind.
                    frozen = True
        blocker = blocker if blocking >= 0 else 0
        return Look(interrupted, stuck, one_stuck, frozen, blocker, blocked / 1e9, credit / 1e9, late)


cdef object record_of(RunTable table, Py_ssize_t at):
    """`is_done` is read first, so a run that is done has its result."""
    cdef Row *row = &table.rows[at]
    cdef bint is_done = load(&row.is_done)
    return RunRecord(
        row.serial, row.text_hash, row.queue, is_done, row.sent_in, load(&table.header.deadlines[at]) < 0,
        (clock_ns() - row.started) / 1e9,
        None if isnan(row.progress_total) else (row.progress_done, row.progress_total), row.text[:load(&row.size)],
    )


cdef class RunRow(Timer):
    """One run after another uses it."""

    def __init__(self, RunTable table, Py_ssize_t number):
        self.table, self.number, self.row = table, number, &table.rows[number]
        self.deadline, self.job_started = &table.header.deadlines[number], &self.row.started
        self.cancelled = &self.row.cancelled

    def hold(self, bytes text, int64_t queue, bytes shown):
        """Returns the run's serial, which is larger than any before."""
        cdef Row *row = self.row
        row.text_hash, row.queue, row.started, row.progress_total = hash_of(text), queue, clock_ns(), NAN
        row.is_done = row.sent_in = row.heard = row.cancelled = 0
        row.size = min(len(shown), <Py_ssize_t>TEXT_BYTES)
        memcpy(row.text, <const char *>shown, row.size)
        self.table.runs += 1
        store(&row.serial, self.table.runs * MOST_ROWS + self.number)
        return row.serial

    def finish(self, bytes result):
        """It succeeded. The master can acknowledge it, with this result, if the worker does not."""
        store(&self.row.size, 0)
        memcpy(self.row.text, <const char *>result, min(len(result), <Py_ssize_t>TEXT_BYTES))
        store(&self.row.size, min(len(result), <Py_ssize_t>TEXT_BYTES))
        store(&self.row.is_done, 1)

    def keep_result(self, _, bytes result):
        """Whether `finish` has room for it."""
        return len(result) <= TEXT_BYTES

    def note_sent(self, int64_t exchange):
        store(&self.row.sent_in, exchange)

    def free(self):
        store(&self.row.serial, 0)

    def report_progress(self, double done, double total):
        self.row.progress_done, self.row.progress_total = done, total

    cdef void set_deadline(self, double timeout, bint is_job) noexcept:
        store(&self.row.heard, 0)
        Timer.set_deadline(self, timeout, is_job)

    def hear_timeout(self):
        """True, once, when its run has been interrupted. Its grace starts now."""
        cdef int64_t deadline = load(self.deadline)
        if deadline >= 0 or load(&self.row.heard):
            return False
        compare_and_swap(self.deadline, deadline, -clock_ns())
        store(&self.row.heard, 1)
        return True

    @property
    def interrupted(self):
        return load(self.deadline) < 0

    def mark_stuck(self, bint is_stuck):
        store(&self.row.heard, 1)
        store(self.deadline, LONG_AGO if is_stuck else 0)
