# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Counting a job's runs, in memory that a worker shares with its master."""

cdef enum:
    BUCKETS = 56
    OUTCOMES = 7

METRIC_WORDS = OUTCOMES + 1 + BUCKETS
# In seconds, from 1/8 ms to over 6 hours. Every second one doubles, so /metrics finds its bounds among them.
BUCKET_BOUNDS = tuple([0.001 * 2 ** ((step - 6) / 2.0) for step in range(<int>BUCKETS)])

cdef int64_t[BUCKETS] bounds_ns = [round(bound * 1e9) for bound in BUCKET_BOUNDS]


cdef class JobMetrics:
    """One job's counters: each outcome, total nanoseconds, then the runs within each of BUCKET_BOUNDS."""

    def __init__(self, int64_t[::1] words):
        self.words = words

    cpdef void record(self, int outcome, int64_t elapsed_ns) noexcept:
        cdef int64_t bucket = 0
        while bucket < BUCKETS - 1 and elapsed_ns > bounds_ns[bucket]:
            bucket += 1
        self.words[outcome] += 1
        self.words[OUTCOMES] += elapsed_ns
        self.words[OUTCOMES + 1 + bucket] += 1
