"""The chaos checker can fail: on real builds with a bug patched in, and on a history that breaks each rule."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from chaos import build, causes, checker, logs, terms
from chaos.checks import delivery, overlaps
from chaos.flows.plans import Group, Node, Plan, PlannedCancel, plan_for
from chaos.growth import ALLOWED_ON_DEMAND, MEASURES, Growth
from chaos.history import Access, BatchRecord, Burial, Cancel, Freeze, History, Job, MasterLife, Ticks
from chaos.journal import Event, Journal
from chaos.terms import Kind
from harness.fleet import clean_environment

ONE_JOB = "--master plain --master plain --master recycling"
PLAIN = f"{ONE_JOB} --kind fast --kind slow --seconds 1 --jobs 12000 --faults 3"
FLOWS = "--master flows-threads --seconds 1 --jobs 6000 --faults 0"
OUT_OF_ORDER = "not given back to the front in order"
# For each mutant, a short run that shows its bug, and the breach. A kill shows it only if it finds a job in hand,
# so there are enough that all of them will not miss.
TRIALS = {
    "ack-before-running": (f"{PLAIN} --kind flaky --fault kill_worker", "lost"),
    "requeue-by-copying": (f"{PLAIN} --fault term_master", "repeated without a cause"),
    "bury-at-first-crash": (
        f"{ONE_JOB} --kind slow --fault kill_worker --seconds 5 --jobs 400 --faults 12",
        "buried without a true reason",
    ),
    "crashed-to-the-back": (
        "--master plain --kind ordered --fault kill_worker --seconds 10 --jobs 2400 --faults 10",
        OUT_OF_ORDER,
    ),
    "give-back-in-reverse": ("--master plain --kind ordered --seconds 2 --jobs 600 --faults 0", OUT_OF_ORDER),
    "expiry-ignored": ("--master plain --kind expiring --seconds 1 --jobs 30 --faults 0", "started after its expiry"),
    "tick-not-claimed": (
        "--master plain --kind scheduled --seconds 2 --jobs 10 --faults 0",
        "schedule's tick missed or repeated",
    ),
    "no-allowance": (
        "--master plain --kind forwarding --fault fill_memory --seconds 8 --jobs 2400 --faults 8",
        "job's own enqueue refused for lack of room",
    ),
    "restart-on-reconnecting": (
        "--master both --kind async_waiting --fault lose_or_delay_message --fault cut_connections "
        "--seconds 8 --jobs 10000 --faults 11",
        "repeated without a cause",
    ),
    "bury-the-neighbours": (
        "--master threads --kind waiting --fault kill_worker --seconds 10 --jobs 3000 --faults 30",
        "buried without a true reason",
    ),
    "free-permits-at-start": (
        "--master coroutines --kind async_limited --seconds 1 --jobs 100 --faults 0",
        "concurrency exceeded",
    ),
    "callback-one-member-early": (f"{FLOWS} --kind batch", "callback early"),
    "no-callback-on-failure": (f"{FLOWS} --kind batch", "callback missing"),
    "callback-twice": (f"{FLOWS} --kind batch", "callback enqueued twice"),
    "then-despite-failures": (f"{FLOWS} --kind batch", "callback of the wrong kind"),
    "chain-goes-on": (f"{FLOWS} --kind chain", "chain's step out of turn"),
    "add-on-failure": (f"{FLOWS} --kind batch", "member or named job enqueued twice"),
    "duplicate-skipped": (f"{FLOWS} --kind batch", "callback early"),
    "checkpoint-without-additions": (
        f"{FLOWS} --kind batch --seconds 4 --jobs 30000",
        "batch or addition not all or nothing",
    ),
    "added-again": (f"{FLOWS} --kind batch", "member or named job enqueued twice"),
    "forget-names": (f"{FLOWS} --kind single", "wrong answer to a name"),
    "retry-drops-checkpoint": (f"{FLOWS} --kind single", "checkpoint lost or overwritten"),
    "replaced-run-stores": (
        f"{FLOWS} {'--master flows-coroutines ' * 3} --kind single --fault stop_master --fault silence_connections "
        "--faults 50 --seconds 50 --jobs 350000",
        "checkpoint lost or overwritten",
    ),
    "cancel-spares-retries": (f"{FLOWS} --kind single --seconds 8 --jobs 30000", "ran on after a cancel"),
    "cancel-never-arrives": (f"{FLOWS} --kind single --seconds 8 --jobs 30000", "cancel that did not stop a job"),
    "deaths-unheard": (f"{FLOWS} --kind batch", "ending unheard, or heard wrong"),
    "record-kept": (f"{FLOWS} --kind batch", "stranded or left over"),
}
SLOW = {name for name, (options, _) in TRIALS.items() if FLOWS in options and "callback" not in name}
SLOW |= {"requeue-by-copying", "bury-at-first-crash", "crashed-to-the-back", "restart-on-reconnecting"}
MUTANTS = [pytest.param(name, marks=(pytest.mark.alone, pytest.mark.huge) if name in SLOW else ()) for name in TRIALS]


def fail_chaos(folder, *arguments):
    command, environment = (sys.executable, "-m", "chaos", *arguments), clean_environment(TMPDIR=str(folder))
    done = subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    return done


@pytest.mark.long
@pytest.mark.huge
@pytest.mark.alone  # A starved fleet falls behind, and runs no job that counts tasks in the tenths that are compared.
def test_the_soak_catches_a_leak_of_tasks(tmp_path):
    done = fail_chaos(tmp_path, "soak", "--mutant", "task-for-each-fetch", "--seconds", "30")
    assert re.search(r"^tasks grew: worker, ", done.stdout, re.MULTILINE), done.stdout + done.stderr


@pytest.mark.long
@pytest.mark.parametrize("mutant", MUTANTS)
def test_the_checker_catches_a_mutant(tmp_path, mutant):
    options, breach = TRIALS[mutant]
    done = fail_chaos(tmp_path, "--mutant", mutant, "--seed", "1", *options.split())
    assert re.search(rf"^  {breach} +[1-9]", done.stdout, re.MULTILINE), done.stdout + done.stderr
    # A patch that only breaks its script loses jobs too, and would prove nothing.
    assert re.search(r"^  processes that failed by themselves +0$", done.stdout, re.MULTILINE), done.stdout


def test_every_mutant_has_a_trial_and_still_applies():
    assert TRIALS.keys() == build.MUTANTS.keys()
    for mutant in build.MUTANTS | build.LEAKS:
        assert build.patched(mutant)


class Story:
    """A history written by hand, with a worker `a` and a worker `b` on different masters."""

    def __init__(self):
        self.history = History()
        self.a, self.b = self.master().worker(100), self.master().worker(200)

    def master(self, **fields):
        number = len(self.history.masters)
        return self.history.masters.setdefault(number, MasterLife(number, **fields))

    def many(self, **fields):
        """A worker that runs many jobs at once. Its runs need lanes."""
        return self.master(setup=terms.Setup(2, 2), **fields).worker(300)

    def job(self, number, kind=Kind.FAST, answer=Event.CONFIRMED, at=0.0):
        return self.history.jobs.setdefault(number, Job(number, kind, at, answer, at))

    def run(
        self, worker, number, start, end=None, *, kind=Kind.FAST, attempt=1, outcome=Event.SUCCEEDED, seen=0, lane=0
    ):
        run = worker.start(kind, attempt, lane, start)
        run.end, run.last_seen, run.outcome = end or start, max(start, end or 0, seen), outcome if end else None
        self.job(number, kind).runs.append(run)
        return run

    def crash(self, number, start, *, master=None, **options):
        """A run whose worker is killed 0.1 s later."""
        worker = (master or self.a.master).worker(1000 + int(start * 10))
        worker.master.killed_workers[worker.pid] = start + 0.1
        return self.run(worker, number, start, **{"seen": start + 0.1, **options})

    def bury(self, number, error_class="WorkerCrashed", at=100):
        self.history.dead.append(Burial(number, at, error_class))

    @property
    def breaches(self):
        return [name for name, found in checker.check(self.history).items() if found]

    @property
    def repeats(self):
        return {job.number: cause for job, cause in delivery.repeats(self.history)}


@pytest.fixture
def story():
    return Story()


def test_a_job_is_lost_if_it_was_confirmed_or_started_and_never_ended(story):
    story.job(1, answer=Event.OFFERED)
    story.job(2, answer=Event.REFUSED)
    assert story.breaches == []
    story.run(story.a, 1, 1)
    story.job(3)
    assert len(checker.check(story.history)["lost"]) == 2


def test_a_job_may_expire_only_if_its_time_was_short_and_then_never_starts(story):
    for number in (1, 8):
        story.job(number, Kind.EXPIRING)
    story.history.expired = {1, 8}
    assert len(checker.check(story.history)["lost"]) == 1
    story.run(story.a, 8, 5, 6)
    assert story.breaches == []
    story.run(story.a, 1, 7, 8)
    assert story.breaches == ["started after its expiry"]


def test_a_debounced_call_is_lost_unless_a_later_one_of_its_key_has_run(story):
    for at, number in enumerate((0, terms.UNIQUE_KEYS, 1, 2 * terms.UNIQUE_KEYS)):
        story.job(number, Kind.DEBOUNCED, at=at)
    story.run(story.a, 1, 5, 6)
    story.run(story.a, terms.UNIQUE_KEYS, 7, 8)
    assert [breach.split(" (")[0] for breach in checker.check(story.history)["lost"]] == ["debounced job 8"]


@pytest.mark.parametrize(
    ("ticks", "is_right"), [((0, 1, 2), True), ((0, 1, 1), False), ((0, 2), False), ((0, 1.5), False)]
)
def test_a_schedule_has_one_job_for_each_tick(story, ticks, is_right):
    story.history.scheduled = {number: (round(tick * terms.INTERVAL * 1000), 0) for number, tick in enumerate(ticks)}
    assert story.breaches == ([] if is_right else ["schedule's tick missed or repeated"])


def test_a_workers_death_excuses_only_its_last_run(story):
    for worker, start in ((story.a, 1), (story.b, 5)):
        story.run(worker, 1, start, start + 0.001)
        story.run(worker, 2, start + 0.002, start + 0.003)
    assert story.repeats == {1: None, 2: None}
    story.a.master.killed_workers[story.a.pid] = 2
    assert story.repeats == {1: None, 2: causes.WORKER_KILLED}
    assert story.breaches == ["repeated without a cause"]


def test_a_masters_death_excuses_only_its_last_100_ms_and_only_afterwards(story):
    for worker, start in ((story.a, 1), (story.b, 5)):
        for number, offset in enumerate((0, 0.15, 0.2)):
            story.run(worker, number, start + offset, start + offset + 0.001)
    story.run(story.a, 3, 1.21)
    story.run(story.b, 3, 6, 7)
    story.a.master.killed_at = 2
    assert story.repeats == {0: None, 1: causes.UNACKNOWLEDGED, 2: causes.UNACKNOWLEDGED, 3: causes.MASTER_DIED}
    story.a.master.killed_at = 8
    assert set(story.repeats.values()) == {None}


@pytest.mark.parametrize(("seconds", "cause"), [(1, None), (terms.HEARTBEAT_TTL, causes.LAPSE)])
def test_only_a_long_outage_excuses_a_repeat(story, seconds, cause):
    story.a.master.outages.append((1, 1 + seconds))
    story.run(story.a, 1, 0.9, 4.5)
    story.run(story.b, 1, 5, 7)
    assert story.repeats == {1: cause}


@pytest.mark.parametrize(("took", "cause"), [(0.1, None), (terms.SHUTDOWN_TIMEOUT + 0.1, causes.DEADLINE)])
def test_a_stop_excuses_a_repeat_only_at_its_deadline(story, took, cause):
    story.a.master.told_to_stop_at, story.a.master.exited_at = 2, 2 + took
    story.run(story.a, 1, 1)
    story.run(story.b, 1, 5, 7)
    assert story.repeats == {1: cause}


@pytest.mark.parametrize("error_class", ["WorkerCrashed", "PlannedFailure", "JobTimeout"])
def test_a_burial_needs_its_crashes_or_its_failures(story, error_class):
    story.run(story.a, 1, 1, 2, outcome=Event.FAILED)
    story.bury(1, error_class)
    assert story.breaches == ["buried without a true reason"]


def test_a_burial_needs_three_crashes(story):
    story.bury(1)
    for start in (1, 2):
        story.crash(1, start)
        assert story.breaches == ["buried without a true reason"]
    story.crash(1, 3)
    assert story.breaches == []


def test_a_crash_in_another_job_counts_against_that_job_alone(story):
    for number in (2, 3):
        story.crash(number, number)
        story.run(story.b, number, number + 5, number + 5.1)
    story.crash(1, 4)
    story.bury(1)
    assert story.breaches == ["buried without a true reason"]


def test_the_masters_own_kills_count_no_crash(story):
    for start in (1, 3):
        story.run(story.master(told_to_stop_at=start, exited_at=start + 0.6).worker(1), 1, start, seen=start + 0.5)
    story.crash(1, 5)
    story.bury(1)
    assert story.breaches == ["buried without a true reason"]


@pytest.mark.parametrize(("offered_at", "breaches"), [(0, []), (2, ["buried without a true reason"])])
def test_a_dead_or_lapsed_master_counts_against_a_job_that_it_may_have_held(story, offered_at, breaches):
    story.job(1, at=offered_at)
    story.master(killed_at=1)
    story.master(outages=[(2, 7)])
    story.crash(1, 10)
    story.bury(1)
    assert story.breaches == breaches


def test_the_last_crash_must_come_while_the_job_runs(story):
    story.crash(1, 1)
    story.master(killed_at=3)
    story.master(killed_at=5)
    story.bury(1)
    assert story.breaches == ["buried without a true reason"]


def test_a_suspect_can_be_buried_unseen_only_if_a_worker_may_have_been_admitting_it(story):
    story.crash(1, 1)
    story.crash(1, 2)
    story.bury(1)
    master = story.master(killed_at=6)
    for number in range(2, 2 + terms.WORKERS):
        assert story.breaches == []
        story.run(master.worker(number), number, 5, seen=6)
        story.run(story.b, number, 5 + number, 5.5 + number)
    assert story.breaches == ["buried without a true reason"]


def test_a_failure_clears_the_count(story):
    story.crash(1, 1)
    story.crash(1, 2)
    story.run(story.b, 1, 3, 3.1, outcome=Event.FAILED)
    story.crash(1, 4, attempt=2)
    story.bury(1)
    assert story.breaches == ["buried without a true reason"]


def test_poison_gets_three_tries(story):
    story.job(1, Kind.POISON)
    story.bury(1, at=2.1)
    for start in range(4):
        assert "poison not buried in three tries" not in story.breaches
        story.run(story.a.master.worker(start), 1, start, kind=Kind.POISON)
    assert story.breaches == ["poison not buried in three tries"]


def test_a_job_must_not_run_early_or_after_a_refusal(story):
    story.job(1, answer=Event.REFUSED)
    story.run(story.a, 1, 0.1, 0.2)
    story.run(story.a, 2, 0.3, 0.4, kind=Kind.DELAYED)
    assert len(checker.check(story.history)["ran out of turn"]) == 2


@pytest.mark.parametrize(("attempt", "breaches"), [(1, []), (2, ["retry spent without a failure"])])
def test_an_interruption_spends_no_retry(story, attempt, breaches):
    story.crash(1, 1)
    story.run(story.b, 1, 2, 3, attempt=attempt)
    assert story.breaches == breaches


@pytest.mark.parametrize(
    ("crashes", "then", "in_order"),
    [(1, (1, 2, 3), True), (1, (2, 3, 1), False), (1, (1, 3, 2), False), (2, (2, 3, 1), True)],
)
def test_only_a_job_that_has_crashed_twice_may_be_overtaken(story, crashes, then, in_order):
    master = story.master(serves_ordered=True)
    for start in range(crashes):
        story.crash(1, start, master=master, kind=Kind.ORDERED)
    for start, number in enumerate(then, 5):
        story.run(master.worker(1), number, start, start + 0.1, kind=Kind.ORDERED)
    assert story.breaches == ([] if in_order else [OUT_OF_ORDER])


@pytest.mark.parametrize(("swapped", "breaches"), [(0, []), (2 * terms.ORDERED_PREFETCH, [OUT_OF_ORDER])])
def test_crashes_excuse_only_the_jobs_that_a_fetch_could_reach(story, swapped, breaches):
    for moment in (1, 2):
        story.master(serves_ordered=True, killed_at=moment)
    worker, numbers = story.master(serves_ordered=True).worker(1), list(range(3 * terms.ORDERED_PREFETCH))
    numbers[swapped : swapped + 2] = swapped + 1, swapped
    for start, number in enumerate(numbers, 5):
        story.run(worker, number, start, start + 0.1, kind=Kind.ORDERED)
    assert story.breaches == breaches


@pytest.mark.parametrize(("confirmed", "breaches"), [(1.5, ["unique lock exceeded"]), (3.5, [])])
def test_a_duplicate_must_not_get_in_before_the_first_has_ended(story, confirmed, breaches):
    story.crash(0, 1, kind=Kind.UNTIL_EXECUTED)
    story.run(story.a, 0, 2, 3)
    story.job(terms.UNIQUE_KEYS, Kind.UNTIL_EXECUTED, at=confirmed)
    story.run(story.a, terms.UNIQUE_KEYS, 4, 5)
    assert story.breaches == breaches


@pytest.mark.parametrize("kind", [Kind.UNTIL_EXPIRED, *terms.FREED_AT_START])
@pytest.mark.parametrize(
    ("answer", "at", "breaches"),
    [
        (Event.DUPLICATE, 0.3, []),
        (Event.CONFIRMED, 0.3, ["unique lock exceeded"]),
        (Event.DUPLICATE, 1.5, ["unique lock kept too long"]),
        (Event.CONFIRMED, 1.5, []),
    ],
)
def test_other_locks_are_held_at_first_and_free_during_the_run(story, kind, answer, at, breaches):
    story.run(story.a, 0, 1, 2, kind=kind)
    story.job(terms.UNIQUE_KEYS, kind, answer, at)
    if answer == Event.CONFIRMED:
        story.run(story.a, terms.UNIQUE_KEYS, 3, 4)
    assert story.breaches == breaches


@pytest.mark.parametrize("kind", [Kind.WHILE_EXECUTING, Kind.UNTIL_AND_WHILE_EXECUTING])
@pytest.mark.parametrize(("second", "breaches"), [(2, []), (1 + terms.UNIQUE_KEYS, ["concurrency exceeded"])])
def test_runs_with_one_key_must_not_overlap(story, kind, second, breaches):
    story.run(story.a, 1, 1, 2, kind=kind)
    story.run(story.b, second, 1.5, 3, kind=kind)
    assert story.breaches == breaches


def test_a_concurrency_limit_binds_all_but_a_master_that_has_lapsed(story):
    for number in range(terms.CONCURRENCY):
        story.run(story.b.master.worker(number), number, 5, 6, kind=Kind.LIMITED)
    assert story.breaches == []
    story.run(story.a, 99, 5.5, 6, kind=Kind.LIMITED)
    assert story.breaches == ["concurrency exceeded"]
    story.a.master.outages.append((7, 12))
    assert story.breaches == ["concurrency exceeded"]
    story.a.master.outages.append((0, 5))
    assert story.breaches == []


@pytest.mark.parametrize(("seen", "breaches"), [(1.1, []), (2.5, ["concurrency exceeded"])])
def test_a_run_that_was_cut_short_counts_for_as_long_as_it_was_seen(story, seen, breaches):
    story.crash(1, 1, kind=Kind.TIMEOUT, seen=seen)
    story.run(story.b, 2, 2, 3, kind=Kind.TIMEOUT)
    story.run(story.b, 1, 4, 5)
    assert story.breaches == breaches


@pytest.mark.parametrize(
    ("faults", "excused"),
    [
        ({}, False),
        ({"outages": [(1, 2)]}, False),
        ({"outages": [(1, 6)]}, True),
        ({"freezes": [Freeze(1, 2.5, None)]}, False),
        ({"freezes": [Freeze(1, 5.5, None)], "killed_at": 2}, True),
    ],
)
def test_nothing_of_a_run_works_beside_the_next_unless_its_tree_was_cut_off(story, faults, excused):
    story.run(story.master(**faults).worker(1), 1, 0.5, 0.9, outcome=Event.FAILED, seen=6)
    story.run(story.b, 1, 5, 7, attempt=2)
    assert story.breaches == ([] if excused else ["still working beside its next run"])


def test_a_run_must_not_hang_unless_it_is_stopped(story):
    story.run(story.a, 1, 1, 7, kind=Kind.POOL)
    assert story.breaches == ["run that hung"]
    story.a.master.freezes.append(Freeze(1, 6, story.a.pid))
    assert story.breaches == []


def test_a_master_must_beat_and_stop_on_time_unless_it_is_cut_off(story):
    master = story.master(seen_silent_at=[4], told_to_stop_at=5, exited_at=9)
    assert story.breaches == ["master that stopped beating", "master that stopped late"]
    master.outages.append((1, 6))
    assert story.breaches == []


def test_the_history_counts_no_run_twice_and_loses_only_those_of_a_killed_master(story):
    for number in range(5):
        story.run(story.a, number, number + 1, number + 1.5)
    for count, is_right in ((3, False), (4, True), (5, True), (6, False)):
        story.history.counted = count, count
        assert story.breaches == ([] if is_right else ["runs miscounted in the history"])
    story.history.counted, story.a.master.killed_at = (0, 0), 9
    assert story.breaches == []


@pytest.mark.parametrize(
    ("starts", "ticks", "is_right"),
    [
        ((1.1, 2.1), Ticks(claimed=2), True),
        ((1.1,), Ticks(claimed=2, queued={7}), True),
        ((1.1,), Ticks(claimed=2), False),
        ((1.1, 1.2), Ticks(claimed=2), False),
        ((1.1, 2.1), Ticks(claimed=2, stopped_at=10), False),
    ],
)
def test_each_tick_fires_once(story, starts, ticks, is_right):
    story.history.ticks = ticks
    for number, start in enumerate(starts):
        story.run(story.a, number, start, start + 0.01, kind=Kind.CRON)
    assert story.breaches == ([] if is_right else ["cron tick missed or repeated"])


def test_a_run_is_read_back_with_what_its_processes_wrote_after_it(story, tmp_path):
    journal = Journal(str(tmp_path / "journal"), story.a.master.number)
    journal.add(Event.OFFERED, Kind.LARGE, 1, 2)
    for event, number in (
        (Event.STARTED, 1),
        (Event.DAMAGED, 1),
        (Event.FAILED, 1),
        (Event.STARTED, 2),
        (Event.WORKING, 1),
    ):
        journal.add(event, Kind.LARGE, number, 1, story.a.pid)
    story.history.read_journal(tmp_path / "journal")
    first, second = story.a.runs
    assert first.end < second.start == second.last_seen < first.last_seen
    assert "payload damaged or middleware skipped" in story.breaches


def test_a_full_redis_may_refuse_only_cron_ticks():
    lines = [
        f"{duty} is failing: Redis refuses it: OOM command not allowed" for duty in ("The schedule x", "The reaper")
    ]
    assert logs.errors("\n".join(lines)) == lines[1:]


def test_a_rate_binds(story):
    story.run(story.a, 99, 0.9, 0.999)
    for number in range(terms.RATE + 1):
        assert story.breaches == []
        story.run(story.a, number, 1 + number / 100, 1.001 + number / 100, kind=Kind.RATED)
    assert story.breaches == ["rate exceeded"]


@pytest.mark.parametrize(
    ("statuses", "breaches"),
    [
        ([(b"succeeded", b"1")], []),
        ([(b"succeeded", b"2")], ["result or status not stored"]),
        ([(b"succeeded", b"1"), (b"running", b"")], ["result or status not stored"]),
    ],
)
def test_a_tracked_job_that_succeeded_has_its_own_result(story, statuses, breaches):
    story.run(story.a, 1, 1, 2, kind=Kind.TRACKED)
    story.history.statuses = statuses
    assert story.breaches == breaches


def rerun(story, *numbers, at=20):
    for start, number in enumerate(numbers, at):
        story.run(story.b, number, start, start + 0.1)


@pytest.mark.parametrize(("poisoned", "cause"), [(False, causes.WORKER_KILLED), (True, causes.NEIGHBOUR)])
def test_a_death_among_many_excuses_the_running_jobs_and_not_the_finished(story, poisoned, cause):
    worker = story.many()
    story.run(worker, 1, 1, lane=1, seen=3)
    story.run(worker, 2, 1, 2, lane=2)
    story.run(worker, 3, 2.5, 2.9, lane=3)
    story.run(worker, 4, 2.95, 2.99, lane=3)
    rerun(story, 1, 2, 3, 4)
    assert set(story.repeats.values()) == {None}
    if poisoned:
        story.run(worker, 5, 3, kind=Kind.POISON, lane=4)
    else:
        worker.master.killed_workers[worker.pid] = 3
    assert story.repeats == {1: cause, 2: None, 3: None, 4: cause}


def test_a_masters_death_excuses_a_long_run_among_many_but_not_what_was_acknowledged(story):
    worker = story.many(killed_at=5)
    story.run(worker, 1, 1, lane=1, seen=5)
    story.run(worker, 2, 1, 1.1, lane=2)
    for number in (3, 4):
        story.run(worker, number, number, number + 0.1, lane=3)
    rerun(story, 1, 2, 3, 4)
    assert story.repeats == {1: causes.MASTER_DIED, 2: None, 3: None, 4: causes.UNACKNOWLEDGED}


@pytest.mark.parametrize(("seconds", "cause"), [(1, None), (terms.HEARTBEAT_TTL, causes.LAPSE)])
def test_a_short_outage_restarts_no_job_among_many(story, seconds, cause):
    story.run(story.many(outages=[(1, 1 + seconds)]), 1, 0.9, 4.5, lane=1)
    rerun(story, 1)
    assert story.repeats == {1: cause}


@pytest.mark.parametrize(("again_at", "cause"), [(6.3, None), (6.8, causes.RETIRED)])
def test_the_neighbours_of_a_stuck_thread_get_the_shutdown_timeout(story, again_at, cause):
    worker = story.many()
    story.run(worker, 1, 1, kind=Kind.TIMEOUT, lane=1, seen=again_at - 0.05)
    story.run(worker, 2, 6, lane=2)
    story.run(story.b, 2, again_at, 7)
    assert story.repeats == {2: cause}


def test_a_timeout_that_is_long_over_excuses_no_neighbour(story):
    worker = story.many()
    story.run(worker, 1, 1, 1.2, kind=Kind.TIMEOUT, outcome=Event.FAILED, lane=1)
    story.run(worker, 2, 6, lane=2)
    rerun(story, 2)
    assert story.repeats == {2: None}


@pytest.mark.parametrize(("outcome", "is_right"), [(Event.FAILED, True), (Event.SUCCEEDED, False)])
def test_a_thread_that_returns_late_spends_no_retry(story, outcome, is_right):
    story.run(story.many(), 1, 1, 1.3, kind=Kind.TIMEOUT, outcome=outcome, lane=1)
    story.run(story.b, 1, 2, 2.1, attempt=2)
    assert story.breaches == ([] if is_right else ["retry spent without a failure"])


@pytest.mark.parametrize(("beside", "breaches"), [(None, []), (Kind.SLOW, ["buried without a true reason"])])
def test_a_job_among_many_is_buried_only_if_it_ran_alone(story, beside, breaches):
    story.crash(1, 1)
    story.crash(1, 2)
    run = story.crash(1, 3, master=story.many().master, lane=1)
    if beside:
        story.run(run.worker, 2, 3, kind=beside, lane=2)
        rerun(story, 2)
    story.bury(1, at=3.2)
    assert story.breaches == breaches


@pytest.mark.parametrize(("kind", "breaches"), [(Kind.POISON, []), (Kind.CULPRIT, ["buried without a true reason"])])
def test_a_known_culprits_crash_counts_against_no_neighbour(story, kind, breaches):
    for start in (1, 2):
        worker = story.many()
        story.run(worker, 1, start, lane=1)
        story.run(worker, 2, start, kind=kind, lane=2)
    story.crash(1, 3)
    story.bury(1, at=3.2)
    rerun(story, 2)
    assert story.breaches == breaches


@pytest.mark.parametrize(("kind", "tries"), [(Kind.POISON, 4), (Kind.CULPRIT, 3)])
def test_poison_among_many_gets_a_try_in_a_group_unless_it_is_known(story, kind, tries):
    for start in range(tries + 1):
        assert "poison not buried in three tries" not in story.breaches
        story.run(story.many(), 1, start, kind=kind, lane=1)
    assert "poison not buried in three tries" in story.breaches


def test_limits_bind_the_runs_of_one_worker(story):
    worker = story.many()
    for lane in range(1, terms.CONCURRENCY + 2):
        assert story.breaches == []
        story.run(worker, lane, 1 + lane / 100, 2, kind=Kind.ASYNC_LIMITED, lane=lane)
    assert story.breaches == ["concurrency exceeded"]


@pytest.mark.parametrize("room", [1, 4])
def test_a_worker_runs_no_more_jobs_than_it_has_room_for(story, room):
    worker = story.many() if room > 1 else story.a
    for number in range(room + 1):
        assert story.breaches == []
        story.run(worker, number, 1, 2, lane=number + 1 if room > 1 else 0)
    assert story.breaches == ["more jobs at once than a worker has room for"]


@pytest.mark.parametrize(
    ("kind", "seen", "most"), [(Kind.TIMEOUT, 1.5, 1), (Kind.TIMEOUT, 2.5, 2), (Kind.FAST, 1.5, 2)]
)
def test_only_an_interrupted_run_may_end_without_recording_it(story, kind, seen, most):
    story.run(story.a, 1, 1, kind=kind, seen=seen)
    story.run(story.a, 2, 2, 3)
    assert overlaps.most_at_once(story.a) == most


@pytest.mark.parametrize(
    ("kind", "end", "hung"), [(Kind.TIMEOUT, 7, False), (Kind.TIMEOUT, 11, True), (Kind.SLOW, 7, True)]
)
def test_only_a_thread_past_its_timeout_may_run_on(story, kind, end, hung):
    story.run(story.many(), 1, 1, end, kind=kind, lane=1)
    assert story.breaches == (["run that hung"] if hung else [])


@pytest.mark.parametrize(
    ("kind", "lane", "hung"),
    [(Kind.WAITING, 1, True), *((kind, lane, not lane) for kind in (Kind.ASYNC_WAITING, Kind.POOL) for lane in (0, 1))],
)
def test_a_blocked_log_holds_up_only_jobs_that_share_a_loop_or_a_stream(story, kind, lane, hung):
    story.run(story.many(blocked_logs=[(1, 6)]), 1, 1, 7, kind=int(kind), lane=lane)  # As the journal has it.
    assert ("run that hung" in story.breaches) == hung


@pytest.mark.parametrize(("end", "hung"), [(14, False), (16, True)])
def test_a_blocked_log_puts_off_a_threads_timeout_by_no_more_than_it_lasts(story, end, hung):
    story.run(story.many(blocked_logs=[(2, 7)]), 1, 1, end, kind=Kind.TIMEOUT, lane=1)
    assert story.breaches == (["run that hung"] if hung else [])


@pytest.mark.parametrize(("stopped", "is_right"), [(7, True), (None, True), (8, False)])
def test_only_a_worker_that_was_stopped_may_be_killed_for_not_answering(story, stopped, is_right):
    line = "The worker 0 (pid 7) was killed, as it had not answered for 5 s with 3 jobs running."
    story.master(taken_for_frozen=logs.frozen_workers(line), freezes=[Freeze(1, 6, stopped)])
    assert story.breaches == ([] if is_right else ["worker taken for frozen that was not"])


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize(("late", "grew"), [((11, 10, 12), False), ((13, 13, 14), True), ((), True)])
def test_the_soak_fails_on_what_grows_or_is_not_sampled(measure, late, grew):
    growth = Growth(began=0, seconds=10)
    allowed = ALLOWED_ON_DEMAND if measure.endswith("on demand") else 0
    for moment, values in ((1.5, (10, 11, 12)), (9.5, [value + allowed for value in late])):
        for value in values:
            growth.add("worker", measure, moment, value)
    assert any(growth.breaches().values()) == grew


FLOW = terms.FIRST_FLOW


class FlowStory(Story):
    """One workflow, whose jobs have the names of their nodes. `inner` is the callback of what `first` may add."""

    def __init__(self):
        super().__init__()
        self.a.master.setup = self.b.master.setup = terms.Setup(flows=True)
        nodes = (Node(FLOW + number, Kind.FAST, is_named=True) for number in range(1, 7))
        self.first, self.second, self.added, self.inner, self.then, self.on_failure = nodes

    def send(self, kind=Kind.BATCH, answers=(Event.CONFIRMED,), *, adds=False, is_named=False):
        self.first.adds = [Group([self.added], self.inner)] if adds else []
        plan = Plan(kind, FLOW, Group([self.first, self.second], self.then, self.on_failure), is_named)
        self.flow = self.history.add_flow(plan, 0)
        self.flow.answers += answers

    def cancel(self, number, at, *, running=True, answer=True, in_doubt=False):
        self.flow.plan.cancel = PlannedCancel(number, running=running)
        self.flow.cancel = Cancel(at - 0.01, at, answer, in_doubt)

    def hear(self, node, outcome, hook_job="a"):
        self.history.endings[node.number].add(terms.ending(hook_job, outcome))

    def succeed(self, *nodes, at):
        """One after another, a second apart."""
        for start, node in enumerate(nodes, at):
            self.run(self.b, node.number, start, start + 0.5)
            self.hear(node, "succeeded")

    def die(self, node, at):
        for attempt in range(1, terms.RETRIES + 2):
            start = at + attempt / 10
            self.run(self.b, node.number, start, start + 0.05, attempt=attempt, outcome=Event.FAILED)
        self.bury(node.number, "PlannedFailure", at + 0.5)
        self.hear(node, "dead")

    def access(self, event, run, value, at):
        self.history.accesses[self.first.number].append(Access(event, run, value, at))

    def save(self, run, value, at, *, confirmed=True):
        self.access(Event.SAVING, run, value, at)
        if confirmed:
            self.access(Event.SAVED, run, value, at + 0.01)


@pytest.fixture
def flow():
    return FlowStory()


@pytest.mark.parametrize("last", ["first", "second", "added", "inner", None])
def test_a_callback_waits_for_members_added_members_and_inner_callbacks(flow, last):
    flow.send(adds=True)
    order = [flow.first, flow.second, flow.added, flow.inner]
    flow.succeed(*(node for node in order if node is not getattr(flow, last or "then")), flow.then, at=1)
    if last:
        flow.succeed(getattr(flow, last), at=10)
    assert flow.breaches == (["callback early"] if last else [])


@pytest.mark.parametrize(("buried_at", "breaches"), [(2.5, []), (5, ["callback early"])])
def test_a_member_that_dies_has_ended_only_when_it_is_buried(flow, buried_at, breaches):
    flow.send()
    flow.succeed(flow.first, at=1)
    flow.die(flow.second, at=2)
    flow.history.dead[0] = flow.history.dead[0]._replace(at=buried_at)
    flow.succeed(flow.on_failure, at=4)
    assert flow.breaches == breaches


@pytest.mark.parametrize(("outages", "is_early"), [([], True), ([(0.6, 7)], False)])
def test_only_a_member_whose_master_was_cut_off_may_work_beside_the_callback(flow, outages, is_early):
    flow.send()
    flow.a.master.outages = outages
    flow.run(flow.a, flow.first.number, 0.5, 7)
    flow.succeed(flow.first, flow.second, flow.then, at=4)
    assert ("callback early" in flow.breaches) == is_early


@pytest.mark.parametrize(
    ("fails", "callbacks", "breaches"),
    [
        (False, ["then"], []),
        (True, ["on_failure"], []),
        (False, [], ["callback missing"]),
        (True, [], ["callback missing"]),
        (True, ["then"], ["callback missing", "callback of the wrong kind"]),
        (False, ["then", "on_failure"], ["callback of the wrong kind"]),
    ],
)
def test_a_batch_has_the_one_callback_that_its_members_lead_to(flow, fails, callbacks, breaches):
    flow.send()
    flow.succeed(flow.first, at=1)
    (flow.die if fails else flow.succeed)(flow.second, at=2)
    flow.succeed(*(getattr(flow, name) for name in callbacks), at=3)
    assert flow.breaches == breaches


@pytest.mark.parametrize(
    ("ends_at", "counts", "breaches"),
    [
        (2, (2, 0, 0), []),
        (2, (1, 0, 1), []),
        (2, (0, 0, 2), ["batch's record wrong"]),
        (5, (1, 0, 1), ["callback early"]),
    ],
)
def test_a_batch_waits_for_the_job_that_kept_a_member_out(flow, ends_at, counts, breaches):
    flow.second.is_duplicate = True
    flow.send(is_named=True)
    flow.succeed(flow.first, at=1)
    for at, node in sorted({ends_at: flow.second, 3: flow.then}.items()):
        flow.succeed(node, at=at)
    flow.history.batch_records[FLOW] = BatchRecord("succeeded", 2, 0, *counts)
    assert flow.breaches == breaches


def test_a_discard_is_no_failure(flow):
    flow.second.kind = Kind.DISCARDED
    flow.send()
    flow.run(flow.a, flow.second.number, 0.1, 0.2, outcome=Event.FAILED)
    flow.hear(flow.second, "cancelled")
    flow.succeed(flow.first, flow.then, at=1)
    assert flow.breaches == []


def test_a_failure_in_an_inner_batch_drops_its_callback_and_fails_the_outer(flow):
    flow.send(adds=True)
    flow.succeed(flow.first, flow.second, at=1)
    flow.die(flow.added, at=3)
    flow.succeed(flow.on_failure, at=5)
    assert flow.breaches == []
    flow.run(flow.a, flow.inner.number, 4, 4.5)
    flow.hear(flow.inner, "succeeded")
    assert flow.breaches == ["callback of the wrong kind"]


@pytest.mark.parametrize(
    ("name", "breach"), [("then", "callback enqueued twice"), ("added", "member or named job enqueued twice")]
)
def test_a_fault_excuses_a_second_run_but_not_a_second_ending(flow, name, breach):
    flow.send(adds=True)
    node = getattr(flow, name)
    flow.crash(node.number, 4.7 if name == "then" else 2.7)
    flow.succeed(flow.first, flow.second, flow.added, flow.inner, flow.then, at=1)
    flow.hear(node, "succeeded")  # Its hook job may run twice too.
    assert flow.breaches == []
    flow.hear(node, "succeeded", hook_job="b")
    assert flow.breaches == [breach]


@pytest.mark.parametrize(
    ("answer", "ran", "is_whole"),
    [
        (Event.OFFERED, 0, True),
        (Event.OFFERED, 1, False),
        (Event.OFFERED, 3, True),
        (Event.CONFIRMED, 0, False),
        (Event.REFUSED, 0, True),
        (Event.REFUSED, 3, False),
    ],
)
def test_a_batch_is_all_or_nothing(flow, answer, ran, is_whole):
    flow.send(answers=[answer])
    flow.succeed(*[flow.first, flow.second, flow.then][:ran], at=1)
    assert ("batch or addition not all or nothing" not in flow.breaches) == is_whole


def test_a_member_that_fails_adds_nothing(flow):
    flow.send(adds=True)
    flow.die(flow.first, at=1)
    flow.succeed(flow.second, flow.on_failure, at=2)
    assert flow.breaches == []
    flow.run(flow.a, flow.added.number, 1.6, 1.7)
    flow.hear(flow.added, "succeeded")
    assert flow.breaches == ["batch or addition not all or nothing"]


@pytest.mark.parametrize("position", [0, 1, 2, 3])
def test_a_step_waits_for_the_last_and_all_that_it_added(flow, position):
    flow.send(Kind.CHAIN, adds=True)
    order = [flow.first, flow.added, flow.inner]
    flow.succeed(*order[:position], flow.second, *order[position:], flow.then, at=1)
    assert flow.breaches == ([] if position == 3 else ["chain's step out of turn"])


def test_a_step_after_a_failure_is_heard_of_and_never_runs(flow):
    flow.send(Kind.CHAIN)
    flow.die(flow.first, at=1)
    flow.hear(flow.second, "cancelled")
    flow.succeed(flow.on_failure, at=5)
    assert flow.breaches == []
    flow.run(flow.a, flow.second.number, 3, 4)
    assert flow.breaches == ["chain's step out of turn"]


@pytest.mark.parametrize(
    ("record", "is_right"),
    [
        (BatchRecord("failed", 2, 0, 1, 1, 0), True),
        (BatchRecord("failed", 2, 0, 1, 0, 1), False),
        (BatchRecord("running", 2, 1, 1, 0, 0), False),
        (BatchRecord("cancelled", 2, 0, 1, 1, 0), False),
        (None, False),
    ],
)
def test_a_batchs_record_has_its_members_endings(flow, record, is_right):
    flow.send(is_named=True)
    flow.die(flow.first, at=1)
    flow.succeed(flow.second, flow.on_failure, at=2)
    flow.history.batch_records[FLOW] = record
    assert flow.breaches == ([] if is_right else ["batch's record wrong"])


@pytest.mark.parametrize(
    ("answers", "is_right"),
    [
        ((Event.CONFIRMED, Event.DUPLICATE), True),
        ((Event.OFFERED, Event.DUPLICATE), True),
        ((Event.OFFERED, Event.CONFIRMED), True),
        ((Event.CONFIRMED, Event.CONFIRMED), False),
        ((Event.REFUSED, Event.DUPLICATE), False),
    ],
)
def test_a_name_is_taken_once(flow, answers, is_right):
    flow.send(answers=answers)
    flow.succeed(flow.first, flow.second, flow.then, at=1)
    assert flow.breaches == ([] if is_right else ["wrong answer to a name"])


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("heard", [None, *terms.OUTCOMES])
def test_an_ending_is_heard_as_it_was(flow, dies, heard):
    flow.send()
    flow.succeed(flow.first, flow.second, at=1)
    (flow.die if dies else flow.succeed)(flow.then, at=3)
    flow.history.endings.pop(flow.then.number)
    if heard:
        flow.hear(flow.then, heard)
    assert flow.breaches == ([] if heard == ("dead" if dies else "succeeded") else ["ending unheard, or heard wrong"])


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("starts", "is_right"), [((), True), ((1.9,), True), ((2.1,), True), ((1.9, 2.3), False), ((4,), False)]
)
def test_a_cancel_leaves_a_job_only_the_run_that_was_admitted(flow, whole, starts, is_right):
    flow.send()
    flow.succeed(flow.first, at=1)
    flow.cancel(FLOW if whole else flow.second.number, at=2)
    for attempt, start in enumerate(starts, 1):
        flow.run(flow.a, flow.second.number, start, start + 0.15, attempt=attempt, outcome=Event.FAILED)
    flow.hear(flow.second, "cancelled")
    flow.succeed(flow.on_failure, at=5)
    assert flow.breaches == ([] if is_right else ["ran on after a cancel"])


@pytest.mark.parametrize(
    ("end", "housekeeper_killed", "is_right"), [(3, False, True), (5, False, False), (5, True, True)]
)
def test_a_cancel_stops_a_running_job_unless_a_fault_holds_it_up(flow, end, housekeeper_killed, is_right):
    flow.second.kind = Kind.LONG
    flow.send()
    flow.succeed(flow.first, at=1)
    flow.cancel(flow.second.number, at=2)
    flow.a.master.killed_housekeepers = [1.9] if housekeeper_killed else []
    flow.run(flow.a, flow.second.number, 1.9, end, kind=Kind.LONG)
    flow.hear(flow.second, "succeeded")
    flow.succeed(flow.then, at=6)
    assert flow.breaches == ([] if is_right else ["cancel that did not stop a job"])


def test_a_job_that_was_cancelled_as_it_waited_never_starts(flow):
    flow.send()
    flow.cancel(flow.second.number, at=0.5, running=False)
    flow.hear(flow.second, "cancelled")
    flow.succeed(flow.first, flow.on_failure, at=1)
    assert flow.breaches == []
    flow.run(flow.a, flow.second.number, 0.51, 0.6)
    assert flow.breaches == ["ran on after a cancel"]


@pytest.mark.parametrize(
    ("cancel", "breaches"),
    [
        ({"at": 2.7}, ["callback missing", "callback of the wrong kind"]),
        ({"at": 2.7, "answer": False}, []),
        ({"at": 2.2, "answer": False}, ["cancel refused too soon"]),
    ],
)
def test_a_batchs_cancel_is_a_failure_unless_it_had_ended(flow, cancel, breaches):
    flow.send()
    flow.succeed(flow.first, flow.second, flow.then, at=1)
    flow.cancel(FLOW, **cancel)
    assert flow.breaches == breaches


@pytest.mark.parametrize(("found", "is_right"), [(0, False), (11, False), (12, True), (13, True), (99, False)])
def test_a_run_resumes_from_the_last_checkpoint_confirmed_or_one_in_doubt(flow, found, is_right):
    flow.send()
    run = flow.crash(flow.first.number, 0.5)
    for value in (11, 12, 13):
        flow.save(run, value, 0.4 + value / 100, confirmed=value < 13)
    flow.succeed(flow.first, flow.second, flow.then, at=1)
    flow.access(Event.RESUMED, flow.history.jobs[flow.first.number].runs[1], found, 1.1)
    assert flow.breaches == ([] if is_right else ["checkpoint lost or overwritten"])


@pytest.mark.parametrize(("confirmed", "found", "is_right"), [(False, 2, True), (False, 1, False), (True, 2, False)])
def test_a_replaced_run_stores_no_checkpoint(flow, confirmed, found, is_right):
    flow.send()
    flow.a.master.outages.append((0.6, 6))
    replaced = flow.run(flow.a, flow.first.number, 0.5, 6.5, outcome=Event.FAILED)
    flow.save(flow.run(flow.b, flow.first.number, 5, 5.5, outcome=Event.FAILED), 2, 5.1)
    flow.save(replaced, 1, 6.1, confirmed=confirmed)
    flow.access(Event.RESUMED, flow.run(flow.b, flow.first.number, 7, 7.5, attempt=2), found, 7.1)
    flow.hear(flow.first, "succeeded")
    flow.succeed(flow.second, flow.then, at=8)
    assert flow.breaches == ([] if is_right else ["checkpoint lost or overwritten"])


def test_a_dead_job_keeps_its_checkpoint(flow):
    flow.send()
    flow.die(flow.first, at=1)
    flow.save(flow.history.jobs[flow.first.number].runs[0], 7, 1.11)
    flow.succeed(flow.second, flow.on_failure, at=2)
    assert flow.breaches == ["checkpoint lost or overwritten"]
    flow.history.kept_checkpoints[flow.first.number] = 7
    assert flow.breaches == []


@pytest.mark.parametrize("kind", terms.FLOWS)
def test_the_jobs_of_a_plan_have_numbers_of_their_own_below_its_hook_jobs(kind):
    for first in range(FLOW, FLOW + 50 * terms.NUMBERS_IN_A_FLOW, terms.NUMBERS_IN_A_FLOW):
        numbers = [node.number for node in plan_for(kind, first).group.nodes()]
        assert len(set(numbers)) == len(numbers)
        assert all(first < number < first + terms.HOOK_JOB_OFFSET for number in numbers)
