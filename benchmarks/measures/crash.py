"""What becomes of a running job when the whole tree gets SIGKILL and is started again."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.contenders.contender import with_options
from benchmarks.contenders.ours import FORKFETCH
from benchmarks.contenders.peers import CELERY_PREFORK, PEERS
from benchmarks.results import Results
from benchmarks.rig import Rig
from benchmarks.rows import Outcome, Row, number, verdict
from benchmarks.trials import Mode, Readings, Trial

WAIT = 6  # Seconds. Some peers rerun a job after many minutes, which this does not wait to see.
JOB_NAME = re.compile(rb"hold_?until_?released", re.IGNORECASE)
KEPT = "kept in Redis (1 or 0)"
RERUN = "s to run again"


def job_is_in_redis(rig: Rig) -> bool:
    """Every contender writes the job's name out in its payload, whatever kind of key holds it."""
    rig.redis.config_set("rdbcompression", "no")
    return any(JOB_NAME.search(rig.redis.dump(key) or b"") for key in rig.redis.scan_iter())


def kill_mid_job(rig: Rig) -> Readings:
    rig.start()
    rig.settle()
    rig.enqueue(1, job="hold")
    rig.wait_until_ran(1)
    time.sleep(0.3)  # Time for an early acknowledgement to land, as it would under any real job.
    rig.kill()
    if not job_is_in_redis(rig):
        return {KEPT: 0}
    rig.ran.clear(0)
    restarted = time.monotonic()
    rig.start()
    rig.wait(lambda: rig.ran.leading() or time.monotonic() > restarted + WAIT, "the job to run again")
    return {KEPT: 1, RERUN: rig.ran.times()[0] - restarted} if rig.ran.leading() else {KEPT: 1}


@dataclass(frozen=True)
class Survival:
    trial: Trial

    @property
    def label(self) -> str:
        return f"SIGKILL mid-job, {self.trial.contender.name}"

    @property
    def trials(self) -> Sequence[Trial]:
        return [self.trial]

    def judge(self, results: Results) -> Outcome:
        ran_again = RERUN in results.samples[self.trial.name]
        if ran_again:
            fate = f"ran again {number(results.median(self.trial, RERUN))} s after the restart"
        elif results.median(self.trial, KEPT):
            fate = f"still in Redis, not rerun in {WAIT} s (later: not measured)"
        else:
            fate = "lost: gone from Redis"
        if self.trial.contender is FORKFETCH:
            return Outcome(self.label, fate, "runs again", verdict(ran_again))
        return Outcome(self.label, fate, "", "")


def survival(mode: Mode) -> list[Row]:
    contenders = [FORKFETCH, *PEERS, CELERY_PREFORK, with_options(CELERY_PREFORK, "acks_late")]
    return [Survival(Trial("crash", each, 1, kill_mid_job, rounds=1)) for each in contenders]
