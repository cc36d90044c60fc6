-- Start a cron's record at the present moment, unless it has one.
-- ARGV     its field
-- Returns  the last tick claimed, or when the record began
-- uses: base
allow_writes_when_full()
redis.call("HSETNX", $CRON, ARGV[1], math.floor(now()))
return redis.call("HGET", $CRON, ARGV[1])
