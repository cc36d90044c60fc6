# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True
"""Redis's protocol on a socket."""

from libc.stdint cimport int64_t

from forkfetch._clock cimport clock_ns

from hiredis import Reader, ReplyError, pack_command

cdef extern from "<poll.h>" nogil:
    enum: POLLIN
    struct pollfd:
        int fd
        short events
    int poll(pollfd *watched, unsigned long count, int milliseconds)

cdef enum:
    SPIN_NS = 100_000
    MOST_SKIPPED_SPINS = 127


cdef class RespSocket:
    """Commands and replies on a connected socket, whose timeout is each read's deadline."""

    cdef readonly object sock, reader
    cdef bytearray buffer
    cdef bint spins
    cdef int skipping, to_skip

    def __init__(self, sock, spins):
        self.sock, self.spins = sock, spins
        self.reader = Reader(notEnoughData=NotImplemented)
        self.buffer = bytearray(32768)

    cpdef request(self, tuple command):
        self.sock.sendall(pack_command(command))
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

    cpdef reply(self):
        while (value := self.reader.gets()) is NotImplemented:
            size = self.sock.recv_into(self.buffer)
            if not size:
                raise ConnectionResetError("the server closed the connection")
            self.reader.feed(self.buffer, 0, size)
        if isinstance(value, ReplyError):
            raise value
        return value
