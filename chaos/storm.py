"""The chaos run: steady producers, random faults, a drain, and the checker's verdict."""

import sys
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from chaos import checker, report, terms
from chaos.checks import delivery, overlaps
from chaos.faults import Faults
from chaos.flows.tally import tally
from chaos.history import History
from chaos.journal import Event
from chaos.stage import Stage
from chaos.terms import Kind

PROGRESS_EVERY = 30


def run(
    folder: Path,
    *,
    seed: int,
    seconds: float,
    jobs: int,
    faults: int,
    kinds: Collection[Kind],
    fault_names: Collection[str],
    masters: Collection[str],
    mutant: str | None,
    on_cluster: bool = False,
) -> bool:
    setups = [terms.SETUPS[name] for name in masters]
    with Stage(folder, setups=setups, mutant=mutant, on_cluster=on_cluster) as stage:
        kinds = [kind for kind in kinds if any(host.serves(kind) for host in stage.hosts)]
        if not kinds:
            sys.exit("None of these masters runs workflows. Add one that does, such as --master flows-plain.")
        busy = [host for host in stage.hosts if any(map(host.serves, kinds))]
        dealer = Faults(stage, seed, fault_names, busy)
        stage.start_producers(seed, jobs, seconds, kinds)
        began, next_progress = time.monotonic(), PROGRESS_EVERY
        while dealer.heal_what_is_due() | stage.producing or dealer.dealt.total() < faults:
            stage.tend()
            elapsed, dealt = time.monotonic() - began, dealer.dealt.total()
            if dealt < min(faults * elapsed / seconds - 0.5, faults):
                dealer.deal()
            if elapsed > next_progress:
                next_progress += PROGRESS_EVERY
                print(f"{elapsed:4.0f} s: {dealt:,} faults, {stage.pending():,} jobs pending", flush=True)
            time.sleep(0.02)
        stage.drain()
        history = stage.finish()
    report.table("Faults", {**dict(sorted(dealer.dealt.items())), "in all": dealer.dealt.total()})
    if on_cluster:
        report.table("Resharding", {"keys moved": stage.keys_moved})
    report_jobs(history)
    report.table("Repeats, by cause", checker.repeats_by_cause(history))
    breaches = checker.check(history)
    if set(fault_names) == {"reshard"}:  # Its outages would excuse a repeat, and none is to be.
        breaches["repeated at all"] = [str(job) for job, _ in delivery.repeats(history)]
    return report.verdict(breaches)


def _report_workers(history: History) -> None:
    """To show that each kind of worker had its share, and that jobs did overlap."""
    runs, most = Counter[str](), Counter[str]()
    for master in history.masters.values():
        for worker in master.workers.values():
            runs[worker.description] += len(worker.runs)
            most[worker.description] = max(most[worker.description], overlaps.most_at_once(worker))
    report.table(
        "Runs, and the most at once in a worker", {name: f"{runs[name]:,}; {most[name]}" for name in sorted(runs)}
    )


def report_jobs(history: History) -> None:
    answers = Counter(job.answer for job in history.jobs.values() if not terms.is_in_flow(job.number))
    kinds = Counter(job.kind for job in history.jobs.values() if job.answer == Event.CONFIRMED)
    rows = {
        **{kind.name.lower(): kinds[kind] for kind in Kind if kinds[kind]},
        "expired": len(history.expired),
        "confirmed in all": answers[Event.CONFIRMED],
        "dropped as duplicates": answers[Event.DUPLICATE],
        "refused, as Redis was full or away": answers[Event.REFUSED],
        "left in doubt by an EnqueueError": answers[Event.OFFERED],
    }
    report.table("Jobs", rows)
    if history.flows:
        report.table("Workflows", tally(history))
    _report_workers(history)
    buried = Counter(f"{Kind(history.buried(each).kind).name.lower()}: {each.error_class}" for each in history.dead)
    report.table("In the dead set", dict(sorted(buried.items())))
