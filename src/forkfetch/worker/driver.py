"""What admission and outcomes need of either way of running jobs."""

from typing import Protocol

from forkfetch.protocol.exchange import Success
from forkfetch.protocol.header import Limit
from forkfetch.protocol.limits import Needs, Verdict
from forkfetch.protocol.moves import Answer, Move
from forkfetch.protocol.places import Place


class Driver(Protocol):
    """It holds a run's job, and speaks to Redis for it."""

    # The successes that the next exchange carries: those that need only be removed; those that have a token; and any
    # others. The lists are never replaced, since the compiled loop appends to them.
    done: list[bytes]
    succeeded: list[Success]
    endings: list[Move]

    @property
    def place(self) -> Place: ...

    @property
    def has_permits(self) -> bool:
        """Whether it holds any, which this job must either use or free."""

    def use_fetched_permits(self) -> bool:
        """The job is to be called with what its fetch gave it. False if that has been freed since."""

    def keep_result(self, result: bytes) -> bool:
        """Put it where the master would find it. False if there is no room."""

    def admit(self, needs: Needs, text: bytes) -> Verdict | Limit:
        """Trade the permits held for those that the job needs. Returns the limit that is full, if one is.

        Raises Refused if Redis met an error on this job's keys, which is then the job's failure.
        """

    def move(self, move: Move) -> Answer:
        """Store the job's outcome, and hold the job for as long as that takes."""
