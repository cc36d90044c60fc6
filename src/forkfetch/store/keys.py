"""Key names. They are built and never parsed; Lua reads the same constants as $NAME."""

# Sidekiq's.
QUEUES = "queues"
QUEUE = "queue:"
SCHEDULE = "schedule"
RETRY = "retry"
DEAD = "dead"
PROCESSES = "processes"
PROCESSED = "stat:processed"
FAILED = "stat:failed"
# After an identity, which alone names the heartbeat. Sidekiq renamed the work hash in 6.4.2.
WORK_SUFFIX = ":work"
OLD_WORK_SUFFIX = ":workers"
SIGNALS_SUFFIX = "-signals"

FORMAT = "forkfetch:format"
NOTHING = "forkfetch:nothing"  # Never written.
PAUSED = "forkfetch:paused"
CRON = "forkfetch:cron"

REGISTRY = "forkfetch:registry"
MISSING = "forkfetch:missing"
PEERS_LEASE = "forkfetch:sweep"
LISTS = "forkfetch:lists:"
FENCE = "forkfetch:fence:"
SESSIONS = "forkfetch:batches:"
WORKING = "forkfetch:working:"

STATUS = "forkfetch:status:"
ENDED = "forkfetch:ended:"

LOCK = "forkfetch:lock:"
LOCKS = "forkfetch:locks"
REAPER_LEASE = "forkfetch:reaper"
REMOVALS = "forkfetch:removals"

LIMITS = "forkfetch:limits"
LIMIT = "forkfetch:limit:"
PERMITS = "forkfetch:permits:"
HELD = "forkfetch:held:"
WAITING = "forkfetch:waiting:"
WAITING_COUNTS = "forkfetch:waiting-counts"
LIMIT_VERSIONS = "forkfetch:rulebooks"
SUSPECT_LIMIT = "suspect:"  # Before an identity, this names the limit that lets one suspect run there.
