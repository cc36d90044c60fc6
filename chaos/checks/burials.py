"""What is in the dead set belongs there, by the journal and the faults. A payload's own counts prove nothing."""

from collections.abc import Iterator
from itertools import pairwise

from chaos import causes, crashes, neighbours, terms
from chaos.checks.delivery import CLOCKS_DIFFER_BY
from chaos.crashes import Crash
from chaos.history import History, Job, Run
from chaos.journal import Event


def _crashed_enough(job: Job, buried_at: float, every_crash: list[Crash]) -> bool:
    runs = [run for run in job.runs if run.start < buried_at]
    attempt = max((run.attempt for run in runs), default=1)
    # The failure that led to this attempt cleared the count.
    since = min((run.end for run in runs if run.outcome and run.attempt == attempt - 1), default=job.offered_at)
    counted = [crash for crash in every_crash if crash.may_count_against(job, since, buried_at)]
    while_running = [crash for crash in counted if any(crash.struck(run) for run in runs if run.attempt == attempt)]
    for last in counted:
        before = [crash for crash in counted if crash is not last and crash.since <= last.until]
        ran_afterwards = any(run.start > last.until and not causes.in_lapse(run) for run in runs)
        if len(before) < terms.MAX_CRASHES - 1 or ran_afterwards:
            continue
        if any(last.may_bury(run) for run in runs if run.attempt == attempt):
            return True
        # A suspect counts as running from its admission, a round trip or two before its first entry.
        is_suspect = (
            job.kind in terms.POISONS or sum(crash in while_running for crash in before) >= terms.MAX_CRASHES - 1
        )
        if last.may_have_led_to(buried_at):  # Jobs that are fetched with a poison job can be counted before they start.
            is_suspect |= sum(each in while_running or each.is_among_many for each in before) >= terms.MAX_CRASHES - 1
        if is_suspect and last.found_worker_between_runs():
            return True
    return False


def _failed_enough(job: Job, error_class: str) -> bool:
    if error_class.endswith("JobTimeout"):
        return job.kind in terms.TIMED
    failures = {run.attempt for run in job.runs if run.outcome == Event.FAILED}
    return error_class.endswith("PlannedFailure") and failures == set(range(1, terms.RETRIES + 2))


def wrongly_buried(history: History) -> Iterator[str]:
    every_crash, seen = crashes.all_in(history), set()
    for burial in history.dead:
        job = history.buried(burial)
        if burial.error_class == "WorkerCrashed":
            is_right = _crashed_enough(job, burial.at + CLOCKS_DIFFER_BY, every_crash)
        else:
            is_right = _failed_enough(job, burial.error_class)
        if job.number in seen or not is_right:
            yield f"{job}: {burial.error_class}: {burial.error_message}"
        seen.add(job.number)


def _died_otherwise(run: Run) -> bool:
    return run.worker.pid in run.worker.master.killed_workers or len(neighbours.poisons(run.worker)) > 1


def _died_for_a_culprit(run: Run) -> bool:
    return any(other is not run and other.kind in terms.CULPRITS for other in neighbours.poisons(run.worker))


def poison_outlived(history: History) -> Iterator[str]:
    """A suspect whose crashes name no culprit has one more try in a group, before it runs alone."""
    for job in history.of_kind(*terms.POISONS):
        as_suspect = (run for run in job.runs[terms.MAX_CRASHES - 1 : -1] if run.worker.runs_many)
        in_group = any(job.kind not in terms.CULPRITS or _died_otherwise(run) for run in as_suspect)
        uncounted = sum(
            bool(causes.lost_with_master(run, before=then.start)) or _died_for_a_culprit(run)
            for run, then in pairwise(job.runs)
        )
        if len(job.runs) - uncounted > terms.MAX_CRASHES + in_group:
            yield str(job)
