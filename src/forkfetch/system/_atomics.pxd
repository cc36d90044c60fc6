from libc.stdint cimport int64_t

cdef extern from *:
    """
    #define ff_load(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define ff_store(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
    #define ff_swap(p, v) __atomic_exchange_n(p, v, __ATOMIC_SEQ_CST)
    """
    int64_t load "ff_load"(int64_t *word) nogil
    void store "ff_store"(int64_t *word, int64_t value) nogil
    int64_t swap "ff_swap"(int64_t *word, int64_t value) nogil
    bint compare_and_swap "__sync_bool_compare_and_swap"(int64_t *word, int64_t old, int64_t new) nogil
