# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""What a worker writes for each job in memory that it shares with its master."""

from libc.stdint cimport uint16_t, uint64_t
from libc.string cimport memcpy, memset
from posix.unistd cimport pause

from forkfetch._clock cimport clock_ns
from forkfetch.system._atomics cimport compare_and_swap, load, store, swap

cdef enum:
    MARK_BITS = 3
    BEING_KILLED = -1
    BUCKETS = 56
    SLOTS = 2048  # Twice CAPACITY, as a power of two.
    OUTCOMES = 7
    PAST = 1

cdef int64_t NEVER = <int64_t>1 << 62

MAX_FETCH = CAPACITY
METRIC_WORDS = OUTCOMES + 1 + BUCKETS
TABLE_BYTES = sizeof(Progress)
# In seconds, from 1/8 ms to over 6 hours. Every second one doubles, so /metrics finds its bounds among them.
BUCKET_BOUNDS = tuple([0.001 * 2 ** ((step - 6) / 2.0) for step in range(<int>BUCKETS)])

cdef int64_t[BUCKETS] bounds_ns = [round(bound * 1e9) for bound in BUCKET_BOUNDS]


cpdef int64_t hash_of(bytes text) noexcept:
    """What the table knows a job by. It may be quick rather than strong, since `fill` takes no two that are alike."""
    cdef const char *chars = text
    cdef uint64_t mixed = len(text), word
    cdef Py_ssize_t at
    for at in range(0, len(text), 8):
        word = 0
        if at + 8 <= len(text):
            memcpy(&word, chars + at, 8)
        else:
            memcpy(&word, chars + at, len(text) - at)
        mixed = (mixed ^ word) * <uint64_t>0x9E3779B97F4A7C15ULL
        mixed ^= mixed >> 32
    return <int64_t>mixed


cdef inline int64_t state(int64_t fetch_number, Mark mark) noexcept:
    return (fetch_number << MARK_BITS) + <int>mark


cdef inline Mark mark_of(Entry *entry) noexcept:
    return <Mark>(load(&entry.state) % (1 << MARK_BITS))


cdef void cancel_run(int64_t *deadline, int64_t seen, int64_t *cancelled, int64_t text_hash) noexcept:
    """The deadline was `seen` before that job was found running. No two runs have the same, so no other is hit."""
    if seen > PAST and seen & 1:
        store(cancelled, text_hash)
        compare_and_swap(deadline, seen, PAST)


cdef class Timer:
    """When a run started, and its deadline, by which the master times it out."""

    cdef int64_t lap(self) noexcept:
        """The nanoseconds since the last lap, or the fetch."""
        cdef int64_t started = self.job_started[0]
        self.job_started[0] = clock_ns()
        return self.job_started[0] - started

    cdef void set_deadline(self, double timeout, bint is_job) noexcept:
        """A job's own is odd, and a cancellation brings it forward. So one with no timeout has a deadline too."""
        self.untimed_runs += 2
        cdef int64_t due = clock_ns() + <int64_t>(timeout * 1e9) if timeout else NEVER + self.untimed_runs
        store(self.deadline, due & ~1 | is_job)

    cdef bint clear_deadline(self) noexcept:
        """True if the job was interrupted."""
        cdef int64_t deadline = swap(self.deadline, 0)
        while deadline == BEING_KILLED:
            pause()
        return deadline < 0


cdef class ProgressTable(Timer):
    """One worker's progress through the jobs of its last fetch, and the results that Redis does not have yet."""

    def __init__(self, unsigned char[::1] memory):
        self.memory = memory
        self.shared = <Progress *>&memory[0]
        self.deadline, self.job_started = &self.shared.deadline, &self.shared.job_started
        self.cancelled = &self.shared.cancelled

    # The worker's side.

    def fill(self, list jobs, int64_t fetch_number, int64_t queue):
        """Returns how many jobs there are. If one is like an earlier one, it holds none and returns that position."""
        cdef Progress *shared = self.shared
        cdef uint16_t seen[SLOTS]  # Positions from 1, by hash.
        cdef Py_ssize_t at, slot
        store(&shared.count, 0)
        memset(seen, 0, sizeof(seen))
        for at in range(len(jobs)):
            shared.entries[at].text_hash = hash_of(jobs[at])
            slot = shared.entries[at].text_hash & (SLOTS - 1)
            while seen[slot]:
                if shared.entries[seen[slot] - 1].text_hash == shared.entries[at].text_hash:
                    return at
                slot = (slot + 1) & (SLOTS - 1)
            seen[slot] = at + 1
            shared.entries[at].result_start = shared.entries[at].result_end = 0
            store(&shared.entries[at].state, state(fetch_number, UNSTARTED))
        shared.queue, shared.results_used = queue, 0
        shared.fetched_at = shared.job_started = clock_ns()
        store(&shared.fetch_number, fetch_number)
        swap(&shared.count, len(jobs))  # As in `halt`, so that one side is sure to see the other.
        return len(jobs)

    cdef bint start(self, Py_ssize_t position) noexcept:
        """False if the master has halted this worker, or taken that job back."""
        cdef int64_t number = self.shared.fetch_number
        if load(&self.shared.halted):
            return False
        return compare_and_swap(&self.shared.entries[position].state, state(number, UNSTARTED), state(number, RUNNING))

    def keep_result(self, Py_ssize_t position, bytes result):
        """Before the job is marked done, so that the master can acknowledge it. False if there is no room."""
        cdef int64_t start = self.shared.results_used, end = start + len(result)
        if end > RESULT_BYTES:
            return False
        memcpy(&self.shared.results[start], <const char *>result, len(result))
        self.shared.entries[position].result_start = start
        self.shared.entries[position].result_end = self.shared.results_used = end
        return True

    cdef void finish(self, Py_ssize_t position, Mark mark) noexcept:
        store(&self.shared.entries[position].state, state(self.shared.fetch_number, mark))

    cdef int64_t fetch_ns(self) noexcept:
        """From the fetch to the last lap."""
        return self.shared.job_started - self.shared.fetched_at

    @property
    def interrupted(self):
        return load(&self.shared.deadline) < 0

    def postpone_interrupt(self):
        """Have the master interrupt again when it next looks."""
        cdef int64_t deadline = load(&self.shared.deadline)
        if deadline < BEING_KILLED:
            compare_and_swap(&self.shared.deadline, deadline, -deadline)

    # Both sides.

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

    def entries(self):
        """Each job's hash, mark and result. The mark is read first, so a job that is done has its result."""
        cdef Entry *entry
        cdef int64_t at, start, end
        found = []
        for at in range(load(&self.shared.count)):
            entry = &self.shared.entries[at]
            mark = mark_of(entry)
            start, end = load(&entry.result_start), load(&entry.result_end)  # The worker may be writing them.
            found.append((entry.text_hash, mark, self.shared.results[start:max(start, end)]))
        return found

    # The master's side.

    def reset(self):
        self.shared.halted = self.shared.fetch_number = self.shared.count = self.shared.deadline = 0
        self.shared.cancelled = 0

    def halt(self):
        swap(&self.shared.halted, 1)

    @property
    def running(self):
        """The hash of the running job's text, or None."""
        cdef Py_ssize_t at
        for at in range(load(&self.shared.count)):
            if mark_of(&self.shared.entries[at]) == RUNNING:
                return self.shared.entries[at].text_hash

    @property
    def fetch_age(self):
        return (clock_ns() - load(&self.shared.fetched_at)) / 1e9

    @property
    def job_age(self):
        return (clock_ns() - load(&self.shared.job_started)) / 1e9

    def reclaim_unstarted(self, int64_t fetch_number):
        cdef int64_t at, unstarted = state(fetch_number, UNSTARTED)
        for at in reversed(range(load(&self.shared.count))):
            compare_and_swap(&self.shared.entries[at].state, unstarted, state(fetch_number, RECLAIMED))

    def cancel(self, set hashes):
        """For the housekeeper. Returns those of these jobs that are running here."""
        cdef int64_t seen = load(&self.shared.deadline)
        if (text_hash := self.running) not in hashes:
            return set()
        cancel_run(&self.shared.deadline, seen, &self.shared.cancelled, text_hash)
        return {text_hash}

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


cdef class JobMetrics:
    """One job's shared counters: each outcome, total nanoseconds, then the runs within each of BUCKET_BOUNDS."""

    def __init__(self, int64_t[::1] words):
        self.words = words

    cpdef void record(self, int outcome, int64_t elapsed_ns) noexcept:
        cdef int64_t bucket = 0
        while bucket < BUCKETS - 1 and elapsed_ns > bounds_ns[bucket]:
            bucket += 1
        self.words[outcome] += 1
        self.words[OUTCOMES] += elapsed_ns
        self.words[OUTCOMES + 1 + bucket] += 1
