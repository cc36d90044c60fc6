# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The job table: a row for each job that a worker holds, in memory that it shares with its master."""

from libc.math cimport NAN, isnan
from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memcpy, memset
from posix.unistd cimport pause

from forkfetch._clock cimport clock_ns
from forkfetch.system._atomics cimport compare_and_swap, load, store, swap

from collections import namedtuple

cdef enum:
    ROWS = 16384  # A job's serial is its row's number plus a multiple of this.
    BYTES_PER_ROW = 432
    MARKS = 8
    SLOTS = 2048  # Twice MAX_FETCH, as a power of two.
    # Deadlines:
    PAST = 1
    BEING_KILLED = -1
    LONG_AGO = -2  # The job was interrupted, and its grace is over.

cdef int64_t NEVER = <int64_t>1 << 62

MAX_FETCH, MOST_ROWS, LONGEST_SHOWN = 1000, ROWS, BYTES_PER_ROW
HeldJob = namedtuple(
    "HeldJob",
    "serial mark text_hash queue list_number sent_in fetched_at age timed_out result text progress",
    defaults=(0, 0, 0, 0.0, 0.0, False, b"", b"", None),
)
Look = namedtuple("Look", "interrupted stuck one_stuck frozen blocker blocked_for credit blocker_late")


def table_bytes(Py_ssize_t rows):
    return sizeof(Summary) + rows * (sizeof(int64_t) + sizeof(Entry) + BYTES_PER_ROW)


cdef inline uint64_t mixed(uint64_t word) noexcept:
    word *= <uint64_t>0x9E3779B97F4A7C15ULL
    return word ^ word >> 32


cpdef int64_t hash_of(bytes text) noexcept:
    """What the table knows a job by. It may be quick rather than strong, since `fill` takes no two that are alike."""
    cdef const char *chars = text
    cdef uint64_t first = len(text), second = 0  # Two, since the processor can then mix both at once.
    cdef uint64_t words[2]
    cdef Py_ssize_t at
    for at in range(0, len(text), 16):
        if at + 16 <= len(text):
            memcpy(words, chars + at, 16)
        else:
            memset(words, 0, 16)
            memcpy(words, chars + at, len(text) - at)
        first, second = mixed(first ^ words[0]), mixed(second ^ words[1])
    return <int64_t>mixed(mixed(first) ^ second)


cdef inline int64_t state(int64_t serial, Mark mark) noexcept:
    return serial * MARKS + <int>mark


cdef inline bint is_running(Entry *entry) noexcept:
    return load(&entry.state) % MARKS == <int>RUNNING


cdef inline void describe(Entry *entry, bytes text, int64_t queue, int64_t list_number, int64_t now) noexcept:
    entry.text_hash, entry.queue, entry.list_number = hash_of(text), queue, list_number
    entry.fetched_at = entry.started = now
    entry.sent_in = entry.cancelled = entry.shown_size = entry.result_size = 0
    entry.progress_total = NAN


cdef class JobTable:
    def __init__(self, unsigned char[::1] memory):
        self.memory, self.size = memory, (len(memory) - table_bytes(0)) // (table_bytes(1) - table_bytes(0))
        self.summary = <Summary *>&memory[0]
        self.deadlines = <int64_t *>(self.summary + 1)
        self.entries = <Entry *>(self.deadlines + self.size)
        self.texts = <char *>(self.entries + self.size)

    cdef Py_ssize_t row_of(self, int64_t serial) noexcept:
        """-1 unless that job is running."""
        cdef Py_ssize_t at = serial % ROWS
        if 0 <= at < load(&self.summary.used) and load(&self.entries[at].state) == state(serial, RUNNING):
            return at
        return -1

    cdef object job_at(self, Py_ssize_t at):
        """The mark is read first, so a job that is done has its result."""
        cdef Entry *entry = &self.entries[at]
        cdef int64_t found = load(&entry.state), start = load(&entry.bytes_start)
        cdef int64_t room = self.size * BYTES_PER_ROW - start  # The worker may be writing the sizes.
        return HeldJob(
            found // MARKS, <Mark>(found % MARKS), entry.text_hash, entry.queue, entry.list_number, entry.sent_in,
            entry.fetched_at / 1e9, (clock_ns() - entry.started) / 1e9, load(&self.deadlines[at]) < 0,
            self.texts[start:start + min(load(&entry.result_size), room)],
            self.texts[start:start + min(load(&entry.shown_size), room)],
            None if isnan(entry.progress_total) else (entry.progress_done, entry.progress_total),
        )

    def jobs(self):
        cdef Py_ssize_t at
        return [self.job_at(at) for at in range(load(&self.summary.used)) if load(&self.entries[at].state)]

    def running_job(self, int64_t serial):
        cdef Py_ssize_t at = self.row_of(serial)
        return None if at < 0 else self.job_at(at)

    def oldest_running(self, Py_ssize_t most):
        cdef Py_ssize_t at
        cdef Entry *entries = self.entries
        found = [(entries[at].state, at) for at in range(load(&self.summary.used)) if is_running(&entries[at])]
        return [self.job_at(at) for _, at in sorted(found)[:most]]

    @property
    def running(self):
        cdef Py_ssize_t at, count = 0
        for at in range(load(&self.summary.used)):
            count += is_running(&self.entries[at])
        return count

    def clear(self):
        store(&self.summary.used, 0)

    def reset(self):
        """For a new worker."""
        memset(self.summary, 0, sizeof(Summary) + self.size * sizeof(int64_t))

    def halt(self):
        swap(&self.summary.halted, 1)

    @property
    def halted(self):
        return load(&self.summary.halted) != 0

    def cancel(self, set hashes):
        """For the housekeeper. Returns those of these jobs that are running here."""
        cdef Py_ssize_t at
        cdef int64_t seen, text_hash
        found = set()
        for at in range(load(&self.summary.used)):
            # The deadline is read first. No two runs have the same, so no later run is hit.
            seen, text_hash = load(&self.deadlines[at]), load(&self.entries[at].text_hash)
            if is_running(&self.entries[at]) and text_hash in hashes:
                found.add(text_hash)
                if seen > PAST and seen & 1:
                    store(&self.entries[at].cancelled, text_hash)
                    compare_and_swap(&self.deadlines[at], seen, PAST)
        return found

    # For a worker that runs one job at a time. The rows are its last fetch.

    @property
    def count(self):
        return load(&self.summary.used)

    @property
    def fetch_number(self):
        return load(&self.entries[0].state) // MARKS // ROWS

    @property
    def fetch_age(self):
        return (clock_ns() - load(&self.entries[0].fetched_at)) / 1e9

    def note_all_sent(self, int64_t exchange):
        cdef Py_ssize_t at
        for at in range(self.summary.used):
            store(&self.entries[at].sent_in, exchange)

    def reclaim_unstarted(self, int64_t fetch_number):
        cdef int64_t at, first = fetch_number * ROWS
        for at in reversed(range(load(&self.summary.used))):
            compare_and_swap(&self.entries[at].state, state(first + at, UNSTARTED), state(first + at, RECLAIMED))

    def claim_interrupt(self):
        """True, once, when the running job is past its timeout."""
        cdef int64_t at, deadline, now = clock_ns()
        for at in range(load(&self.summary.used)):
            if 0 < (deadline := load(&self.deadlines[at])) < now:
                return compare_and_swap(&self.deadlines[at], deadline, -now)
        return False

    def claim_kill(self, double grace):
        """True, once, when an interrupted job has run on for `grace`. The worker then starts no other."""
        cdef int64_t at, deadline, now = clock_ns()
        for at in range(load(&self.summary.used)):
            if (deadline := load(&self.deadlines[at])) < BEING_KILLED and now + deadline >= grace * 1e9:
                return compare_and_swap(&self.deadlines[at], deadline, BEING_KILLED)
        return False

    # For a worker that runs many jobs at once. Each of its runners has a row.

    def add_row(self):
        cdef Py_ssize_t at = self.summary.used
        if at == self.size:
            raise IndexError("the job table is full")
        self.entries[at].state, self.entries[at].bytes_start = 0, at * BYTES_PER_ROW
        store(&self.summary.used, at + 1)
        return Row(self, at)

    @property
    def on_loop(self):
        return load(&self.summary.on_loop)

    def unnoticed_timeouts(self):
        cdef Py_ssize_t at
        cdef int64_t *deadlines = self.deadlines
        rows = range(self.summary.used)
        return [at for at in rows if load(&deadlines[at]) < 0 and not self.entries[at].knows_of_timeout]

    def culprit(self, exit_code):
        """The serial of the job that ended the worker in that way, or 0."""
        return self.summary.culprit if exit_code is not None and self.summary.culprit_code == min(exit_code, 0) else 0

    def look(self, double blocked_after, double grace):
        """Interrupt the jobs that are past their timeouts. Time in which one blocks the loop counts for it alone."""
        cdef int64_t now = clock_ns(), blocker = load(&self.summary.on_loop), deadline, credit = 0, one_stuck = 0
        cdef int64_t blocked = now - load(&self.summary.step_started)
        cdef Py_ssize_t at, blocking = self.row_of(blocker) if blocked > blocked_after * 1e9 else -1
        cdef Py_ssize_t interrupted = 0, stuck = 0
        cdef bint frozen = False
        cdef int64_t *word
        late = None
        if blocking >= 0:
            credit, self.credited_until = min(blocked, now - self.credited_until) & ~1, now
        for at in range(load(&self.summary.used)):
            word = &self.deadlines[at]
            deadline = load(word)
            if deadline and credit and at != blocking:
                compare_and_swap(word, deadline, deadline + credit if deadline > 0 else deadline - credit)
                deadline = load(word)
            if 0 < deadline < now:
                interrupted += compare_and_swap(word, deadline, -now)
            elif deadline < 0 and at == blocking:
                late = ((now + deadline) / 1e9, bool(load(&self.entries[at].knows_of_timeout)))
            elif deadline < 0 and now + deadline > grace * 1e9:
                if load(&self.entries[at].knows_of_timeout):
                    stuck, one_stuck = stuck + 1, load(&self.entries[at].state) // MARKS
                elif blocked > grace * 1e9:  # A loop that still takes steps is only behind.
                    frozen = True
        blocker = blocker if blocking >= 0 else 0
        return Look(interrupted, stuck, one_stuck, frozen, blocker, blocked / 1e9, credit / 1e9, late)


cdef class Row:
    """A worker's hold on one row, which one job after another uses."""

    def __init__(self, JobTable table, Py_ssize_t number=0):
        self.table, self.number = table, number
        self.entry, self.deadline = &table.entries[number], &table.deadlines[number]

    def hold(self, bytes text, int64_t queue, int64_t list_number, bytes shown):
        """Returns the job's serial, which is larger than any before."""
        cdef Entry *entry = self.entry
        self.last_lap = clock_ns()
        describe(entry, text, queue, list_number, self.last_lap)
        entry.shown_size = min(len(shown), <Py_ssize_t>BYTES_PER_ROW)
        memcpy(self.table.texts + entry.bytes_start, <const char *>shown, entry.shown_size)
        self.table.jobs_held += 1
        store(&entry.state, state(self.table.jobs_held * ROWS + self.number, RUNNING))
        return entry.state // MARKS

    cpdef bint keep_result(self, bytes result) noexcept:
        """Before the job is marked done, so that the master can acknowledge it. False if there is no room."""
        if len(result) > BYTES_PER_ROW:
            return False
        store(&self.entry.shown_size, 0)
        memcpy(self.table.texts + self.entry.bytes_start, <const char *>result, len(result))
        store(&self.entry.result_size, len(result))
        return True

    cpdef void finish(self, Mark mark) noexcept:
        store(&self.entry.state, state(self.entry.state // MARKS, mark))

    def note_sent(self, int64_t exchange):
        store(&self.entry.sent_in, exchange)

    def free(self):
        store(&self.entry.state, 0)

    def report_progress(self, double done, double total):
        self.entry.progress_done, self.entry.progress_total = done, total

    @property
    def age(self):
        return (clock_ns() - self.last_lap) / 1e9

    cdef int64_t lap(self) noexcept:
        """The nanoseconds since the last lap, or the fetch."""
        cdef int64_t started = self.last_lap
        self.entry.started = self.last_lap = clock_ns()
        return self.last_lap - started

    cdef void set_deadline(self, double timeout, bint is_job) noexcept:
        """A job's own is odd, and a cancellation brings it forward. So a job with no timeout has a deadline too."""
        self.untimed_runs += 2
        cdef int64_t due = clock_ns() + <int64_t>(timeout * 1e9) if timeout else NEVER + self.untimed_runs
        store(&self.entry.knows_of_timeout, 0)
        store(self.deadline, due & ~1 | is_job)

    cdef bint clear_deadline(self) noexcept:
        """True if the job was interrupted."""
        cdef int64_t deadline = swap(self.deadline, 0)
        while deadline == BEING_KILLED:
            pause()
        return deadline < 0

    @property
    def interrupted(self):
        return load(self.deadline) < 0

    def stop_clock(self, double for_last, double for_next):
        """Leave these seconds, before and after now, out of the job's timeout. Those that overlap count once."""
        cdef int64_t now = clock_ns(), deadline = load(self.deadline), until = now + <int64_t>(for_next * 1e9)
        cdef int64_t gain = until - max(now - <int64_t>(for_last * 1e9), self.clock_stopped_until)
        if gain > 0 and deadline > PAST and compare_and_swap(self.deadline, deadline, deadline + (gain & ~1)):
            self.clock_stopped_until = until

    def postpone_interrupt(self):
        """Have the master interrupt again when it next looks."""
        cdef int64_t deadline = load(self.deadline)
        if deadline < BEING_KILLED:
            compare_and_swap(self.deadline, deadline, -deadline)

    def notice_timeout(self):
        """True, once, when the job has been interrupted. Its grace starts now."""
        cdef int64_t deadline = load(self.deadline)
        if deadline >= 0 or load(&self.entry.knows_of_timeout):
            return False
        compare_and_swap(self.deadline, deadline, -clock_ns())
        store(&self.entry.knows_of_timeout, 1)
        return True

    def mark_stuck(self, bint is_stuck):
        store(&self.entry.knows_of_timeout, 1)
        store(self.deadline, LONG_AGO if is_stuck else 0)


cdef class Cursor(Row):
    """The hold of a worker that runs one job at a time. It moves down the rows, whose results share all the room."""

    def fill(self, list jobs, int64_t fetch_number, int64_t queue):
        """Returns how many jobs there are. If one is like an earlier one, it holds none and returns that position."""
        cdef Entry *entries = self.table.entries
        cdef uint16_t seen[SLOTS]  # Positions from 1, by hash.
        cdef Py_ssize_t at, slot
        store(&self.table.summary.used, 0)
        memset(seen, 0, sizeof(seen))
        self.first_serial, self.bytes_used, self.last_lap = fetch_number * ROWS, 0, clock_ns()
        for at in range(len(jobs)):
            store(&entries[at].state, state(self.first_serial + at, UNSTARTED))
            describe(&entries[at], jobs[at], queue, 0, self.last_lap)
            slot = entries[at].text_hash & (SLOTS - 1)
            while seen[slot]:
                if entries[seen[slot] - 1].text_hash == entries[at].text_hash:
                    return at
                slot = (slot + 1) & (SLOTS - 1)
            seen[slot] = at + 1
        swap(&self.table.summary.used, len(jobs))  # As in `halt`, so that one side is sure to see the other.
        return len(jobs)

    cdef bint start(self, Py_ssize_t position) noexcept:
        """False if the master has halted this worker, or taken that job back."""
        cdef int64_t serial = self.first_serial + position
        if load(&self.table.summary.halted):
            return False
        self.entry, self.deadline = &self.table.entries[position], &self.table.deadlines[position]
        self.entry.started = self.last_lap
        return compare_and_swap(&self.entry.state, state(serial, UNSTARTED), state(serial, RUNNING))

    cpdef bint keep_result(self, bytes result) noexcept:
        if self.bytes_used + len(result) > self.table.size * BYTES_PER_ROW:
            return False
        memcpy(self.table.texts + self.bytes_used, <const char *>result, len(result))
        self.entry.bytes_start, self.entry.result_size = self.bytes_used, len(result)
        self.bytes_used += len(result)
        return True

    cdef int64_t fetch_ns(self) noexcept:
        """From the fetch to the last lap."""
        return self.last_lap - self.table.entries[0].fetched_at
