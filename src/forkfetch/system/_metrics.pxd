from libc.stdint cimport int64_t


cdef class JobMetrics:
    cdef int64_t[::1] words

    cpdef void record(self, int outcome, int64_t elapsed_ns) noexcept
