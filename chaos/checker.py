"""Holds a run's history against the promises."""

from collections import Counter
from collections.abc import Callable, Iterable

from chaos import causes
from chaos.checks import batches, burials, cancels, checkpoints, delivery, endings, locks, masters, order, overlaps
from chaos.history import History

CHECKS: dict[str, Callable[[History], Iterable[str]]] = {
    "lost": delivery.lost,
    "stranded or left over": lambda history: history.leftovers,
    "job's own enqueue refused for lack of room": delivery.refused_for_room,
    "payload damaged or middleware skipped": delivery.damaged,
    "result or status not stored": delivery.results_missing,
    "repeated without a cause": delivery.repeated_without_cause,
    "ran out of turn": delivery.ran_out_of_turn,
    "retry spent without a failure": delivery.retry_misspent,
    "cron tick missed or repeated": delivery.ticks_miscounted,
    "schedule's tick missed or repeated": delivery.schedules_miscounted,
    "started after its expiry": delivery.started_after_expiry,
    "not given back to the front in order": order.overtaken,
    "callback early": batches.early_callbacks,
    "callback missing": batches.missing_callbacks,
    "callback of the wrong kind": batches.wrong_callbacks,
    "callback enqueued twice": endings.callbacks_enqueued_twice,
    "member or named job enqueued twice": endings.others_enqueued_twice,
    "batch or addition not all or nothing": batches.not_whole,
    "chain's step out of turn": batches.steps_out_of_turn,
    "batch's record wrong": batches.wrong_records,
    "wrong answer to a name": batches.wrong_answers,
    "ending unheard, or heard wrong": endings.misheard,
    "ran on after a cancel": cancels.ran_on,
    "cancel that did not stop a job": cancels.not_stopped,
    "cancel refused too soon": cancels.refused_too_soon,
    "checkpoint lost or overwritten": checkpoints.lost,
    "buried without a true reason": burials.wrongly_buried,
    "poison not buried in three tries": burials.poison_outlived,
    "unique lock exceeded": locks.exceeded,
    "unique lock kept too long": locks.kept_too_long,
    "concurrency exceeded": overlaps.concurrency_exceeded,
    "more jobs at once than a worker has room for": overlaps.crowded,
    "rate exceeded": overlaps.rate_exceeded,
    "still working beside its next run": overlaps.worked_beside_rerun,
    "run that hung": overlaps.hung,
    "processes that outlived the fleet": lambda history: history.survivors,
    "runs miscounted in the history": masters.miscounted,
    "master that stopped beating": masters.stopped_beating,
    "master that stopped late": masters.stopped_late,
    "worker taken for frozen that was not": masters.killed_wrongly,
    "processes that failed by themselves": lambda history: history.mishaps,
}


def check(history: History) -> dict[str, list[str]]:
    return {name: list(find(history)) for name, find in CHECKS.items()}


def repeats_by_cause(history: History) -> dict[str, int]:
    counts = Counter(cause for _, cause in delivery.repeats(history))
    return {cause: counts[cause] for cause in causes.ALL}
