# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""The depth of JSON text, which is checked before a recursive decoder sees it."""

from cpython.bytes cimport PyBytes_AS_STRING


cpdef bint nested_past(bytes text, Py_ssize_t limit) noexcept:
    """Whether JSON text nests deeper than `limit`, found without recursion."""
    cdef const char *chars = PyBytes_AS_STRING(text)
    cdef Py_ssize_t size = len(text), start, at, openers = 0, depth = 0
    cdef unsigned char in_block  # Narrow, so that many are counted at a time.
    cdef bint quoted = False
    if size <= limit:
        return False
    # Setting bit 5 folds [ into { and ] into }. Counting them vectorises, and nearly always settles it.
    for start in range(0, size, 240):
        in_block = 0
        for at in range(start, min(start + 240, size)):
            in_block += (chars[at] | 32) == c"{"
        openers += in_block
    if openers <= limit:
        return False
    at = 0
    while at < size and depth <= limit:
        if chars[at] == c'"':
            quoted = not quoted
        elif quoted:
            at += chars[at] == c"\\"
        else:
            depth += ((chars[at] | 32) == c"{") - ((chars[at] | 32) == c"}")
        at += 1
    return depth > limit
