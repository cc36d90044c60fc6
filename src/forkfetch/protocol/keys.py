"""Key names. They are built and never parsed. Lua reads each attribute as $NAME."""

import re

# After a heartbeat's key. Sidekiq renamed the work hash in 6.4.2.
WORK_SUFFIX = ":work"
OLD_WORK_SUFFIX = ":workers"
SIGNALS_SUFFIX = "-signals"
SUSPECT_LIMIT = "suspect:"  # Before an identity, this names the limit that lets one suspect run there.
SUSPECTS_SESSION = "suspects"  # Its working lists hold the suspects that wait to run alone.
HOOK_JOB = "forkfetch.on_finish"
PLAIN_LANE = "0:"  # Among the lanes that take turns, this stands for the jobs that have none.
WAITING_FIELD = "waiting "  # Before a lane's id, this names the count of its jobs that wait on limits.
FORMAT_NUMBER = "3"
FORMAT_WHILE_MIGRATING = "3-migrating"
JOBS_PER_SCRIPT = 200  # So that none holds Redis for long.
ALLOWANCE_PERCENT, LEAST_ALLOWANCE = 25, 16 * 2**20  # How far workers may pass maxmemory: a share of it, or bytes.
RESCHEDULE_SECONDS = 5  # For a duplicate that is to wait for its lock.
ALL_NAMES, OTHER_NAMES = "", "(other)"  # In counts by name: the total, and the names that there is no room for.
NAME_BYTES = 256  # There, a longer name is cut.
MOST_HISTORY_NAMES = 1024  # In one bucket.
LONGEST_UNWRITTEN = 3600  # In seconds: how long a master keeps a sample of the history that Redis does not take.
DIGEST_LENGTH = 16  # Of the hexadecimal SHA-1 by which a reader knows an entry again.
UNKEPT_RESULT = "?"  # In place of a value that a job with a record has returned, and has no result_ttl to keep.
CALLERS_HEAD_START = 2  # In seconds, before a housekeeper takes over a caller's work on a batch.


def pattern_for(prefix: str) -> str:
    """For SCAN or an ACL: the keys that start with this."""
    return re.sub(r"[*?\[\]\\]", r"\\\g<0>", prefix) + "*"


class Keys:
    """Every key starts with `prefix`. A name that ends in a colon is completed by its owner's."""

    def __init__(self, prefix: str = "") -> None:
        self.prefix = prefix

        # Sidekiq's.
        self.queues = prefix + "queues"
        self.queue = prefix + "queue:"
        self.schedule = prefix + "schedule"
        self.retry = prefix + "retry"
        self.dead = prefix + "dead"
        self.processes = prefix + "processes"
        self.heartbeat = prefix  # A master's identity follows.
        self.processed = prefix + "stat:processed"
        self.failed = prefix + "stat:failed"

        ours = prefix + "forkfetch:"
        self.format = ours + "format"
        self.migration = ours + "migration"
        self.staged = ours + "staged"
        self.nothing = ours + "nothing"  # Never written.
        self.clock = ours + "clock"
        self.paused = ours + "paused"
        self.schedules = ours + "schedules"
        self.schedule_record = ours + "schedule:"
        self.bad_jobs = ours + "bad-jobs"
        self.change = ours + "change:"

        self.history = ours + "history:"
        self.history_written = ours + "history-written:"
        self.history_lease = ours + "sampler"

        self.lane = ours + "lane:"
        self.turns = ours + "turns:"
        self.has_lanes = ours + "has-lanes:"
        self.lane_counts = ours + "lane-counts"
        self.lane_waiters = ours + "lane-waiters:"
        self.large_lanes = ours + "large-lanes:"

        self.registry = ours + "registry"
        self.missing = ours + "missing"
        self.peers_lease = ours + "sweep"
        self.lists = ours + "lists:"
        self.fence = ours + "fence:"
        self.sessions = ours + "sessions:"
        self.working = ours + "working:"

        self.records = ours + "records"
        self.payloads = ours + "payloads"
        self.checkpoint = ours + "checkpoint:"
        self.notes = ours + "notes:"
        self.result = ours + "result:"
        self.ended = ours + "ended:"
        self.tombstones = ours + "tombstones"
        self.cancelling = ours + "cancelling"
        self.finish_hooks = ours + "finish-hooks"

        self.batch = ours + "batch:"
        self.members = ours + "members:"
        self.unreleased = ours + "unreleased:"
        self.added = ours + "added:"
        self.duplicates = ours + "duplicates:"
        self.blocked = ours + "blocked:"
        self.results = ours + "results:"
        self.open_batches = ours + "open-batches"
        self.ended_batches = ours + "ended-batches"
        self.batch_work = ours + "batch-work"

        self.lock = ours + "unique:"
        self.locks = ours + "unique-locks"
        self.reaper_lease = ours + "reaper"
        self.unseen = ours + "unseen"
        self.removals = ours + "removals"

        self.limits = ours + "limits"
        self.limit = ours + "limit:"
        self.permits = ours + "permits:"
        self.holders = ours + "holders:"
        self.waiting = ours + "waiting:"
        self.waiting_turns = ours + "waiting-turns:"
        self.waiting_queues = ours + "waiting-queues:"
        self.tickets = ours + "tickets:"
        self.lane_tickets = ours + "lane-tickets:"
        self.waiting_counts = ours + "waiting-counts"
        self.limit_versions = ours + "limit-versions"

    def fixed_types(self) -> dict[str, str]:
        """The type of each key that is there for good, as TYPE names it."""
        of_jobs = (self.schedule, self.retry, self.dead)
        of_workflows = (self.tombstones, self.open_batches, self.ended_batches, self.batch_work)
        by_type = {
            "zset": (*of_jobs, self.schedules, self.locks, self.limits, self.limit_versions, *of_workflows),
            "set": (self.queues, self.processes, self.paused),
            "hash": (
                self.lane_counts,
                self.registry,
                self.missing,
                self.waiting_counts,
                self.records,
                self.payloads,
                self.cancelling,
                self.finish_hooks,
            ),
            "string": (self.processed, self.failed, self.removals, self.format),
            "list": (self.bad_jobs,),
        }
        return {key: kind for kind, keys in by_type.items() for key in keys}

    def for_lua(self) -> dict[str, str | int]:
        constants = {name: value for name, value in globals().items() if name.isupper()}
        return constants | {name.upper(): value for name, value in vars(self).items()}
