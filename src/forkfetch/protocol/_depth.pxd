cpdef bint nested_past(bytes text, Py_ssize_t limit) noexcept
