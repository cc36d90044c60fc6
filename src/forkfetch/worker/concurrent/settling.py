"""Where admission and outcomes differ in a worker that runs many jobs at once."""

import asyncio

from forkfetch._fast import Run
from forkfetch.errors import Interruption, Requeue
from forkfetch.protocol import moves, policy
from forkfetch.protocol.header import Limit
from forkfetch.protocol.limits import crash_group_limit
from forkfetch.protocol.moves import Additions
from forkfetch.protocol.payloads import Payload
from forkfetch.worker import additions
from forkfetch.worker.admission import Admission
from forkfetch.worker.outcomes import Outcomes


class ConcurrentAdmission(Admission):
    """A suspect is left to a worker that runs it alone, unless it is one of a group that is still too large."""

    def before_decoding(self, run: Run) -> bool:
        if not policy.is_suspect(run.job.crashes, self._max_crashes) or run.job.crash_group:
            return True
        move = moves.move(self._driver.place, run.job, "suspects")
        move.how.identity = self._identity
        self._driver.move(move)
        return False

    def _limit_of_suspect(self, job: Payload) -> Limit:
        assert job.crash_group is not None
        return crash_group_limit(job.crash_group)


class ConcurrentOutcomes(Outcomes):
    def _hand_over(self, run: Run) -> Additions:
        if run.definition is None or not run.definition.is_async:
            return additions.hand_over(run)
        made: Additions = run.executor.wait(asyncio.to_thread(additions.hand_over, run))
        return made

    def raised(self, run: Run, error: BaseException, elapsed_ns: int) -> None:
        if run.timed_out and isinstance(error, Requeue):  # It saw `stopping`, and would otherwise go round for ever.
            error = run.interruption().with_traceback(error.__traceback__)
        elif run.is_unaware_of_kill and not isinstance(error, Interruption):  # Such as BrokenProcessPool.
            cause, error = error, run.interruption().with_traceback(error.__traceback__)
            error.__cause__ = cause
        super().raised(run, error, elapsed_ns)
