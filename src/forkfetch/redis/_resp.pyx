# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Redis's protocol on a socket."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport int64_t
from libc.string cimport memcpy
from posix.unistd cimport write

from forkfetch._clock cimport clock_ns

import socket

from hiredis import Reader, ReplyError

cdef extern from "<poll.h>" nogil:
    enum: POLLIN
    struct pollfd:
        int fd
        short events
    int poll(pollfd *watched, unsigned long count, int milliseconds)

cdef enum:
    SPIN_NS = 100_000
    MOST_SKIPPED_SPINS = 127


cdef inline Py_ssize_t line_size(Py_ssize_t number) noexcept:
    """Of a line such as "$12\\r\\n"."""
    return 4 if number < 10 else 1 + line_size(number // 10)


cdef inline char *write_line(char *out, char kind, Py_ssize_t number) noexcept:
    cdef Py_ssize_t at, size = line_size(number)
    out[0] = kind
    for at in range(size - 3, 0, -1):
        out[at] = c"0" + number % 10
        number //= 10
    memcpy(out + size - 2, b"\r\n", 2)
    return out + size


cdef inline char *write_bulk(char *out, bytes text) noexcept:
    out = write_line(out, c"$", len(text))
    memcpy(out, PyBytes_AS_STRING(text), len(text))
    memcpy(out + len(text), b"\r\n", 2)
    return out + len(text) + 2


def pack(tuple command, tuple payloads=()):
    """Every job that is enqueued or acknowledged is a payload, and hiredis takes ten times as long over each."""
    cdef tuple words = tuple([word if type(word) is bytes else str(word).encode() for word in command])
    cdef Py_ssize_t count = len(words) + len(payloads), size = line_size(count)
    cdef tuple parts
    cdef bytes text
    for parts in (words, payloads):
        for text in parts:
            size += line_size(len(text)) + len(text) + 2
    cdef bytes packed = PyBytes_FromStringAndSize(NULL, size)
    cdef char *out = write_line(PyBytes_AS_STRING(packed), c"*", count)
    for parts in (words, payloads):
        for text in parts:
            out = write_bulk(out, text)
    return packed


cdef class RespSocket:
    """Commands and replies on a connected socket, whose timeout is each read's deadline."""

    cdef readonly object sock, reader
    cdef bytearray buffer
    cdef bint spins, is_plain
    cdef int skipping, to_skip

    def __init__(self, sock, spins):
        self.sock, self.spins = sock, spins
        self.is_plain = type(sock) is socket.socket  # Not TLS.
        self.reader = Reader(notEnoughData=NotImplemented)
        self.buffer = bytearray(65536)

    cpdef request(self, bytes command):
        # Python would poll before it sends. Whatever does not go at once, or fails, is left to it.
        cdef Py_ssize_t sent = write(self.sock.fileno(), <const char *>command, len(command)) if self.is_plain else 0
        if sent < len(command):
            self.sock.sendall(memoryview(command)[max(sent, 0):])
        if self.to_skip:
            self.to_skip -= 1
        elif self.spins and self.spin():
            self.skipping = max(self.skipping - 1, 0)
        else:
            self.to_skip = self.skipping = min(2 * self.skipping + 1, <int>MOST_SKIPPED_SPINS)
        return self.reply()

    cdef bint spin(self) except -1:
        """Whether the reply came at once. Sleeping and being woken takes longer than a nearby Redis does."""
        cdef pollfd watched
        cdef int64_t until = clock_ns() + SPIN_NS
        watched.fd, watched.events = self.sock.fileno(), POLLIN
        with nogil:
            while not poll(&watched, 1, 0):
                if clock_ns() > until:
                    return False
        return clock_ns() < until

    def has_input(self):
        cdef pollfd watched
        watched.fd, watched.events = self.sock.fileno(), POLLIN
        return poll(&watched, 1, 0) > 0

    cpdef reply(self):
        while (value := self.reader.gets()) is NotImplemented:
            size = self.sock.recv_into(self.buffer)
            if not size:
                raise ConnectionResetError("the server closed the connection")
            self.reader.feed(self.buffer, 0, size)
        if isinstance(value, ReplyError):
            raise value
        return value
