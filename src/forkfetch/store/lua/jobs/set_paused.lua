-- Pause or resume a queue, even on a full Redis.
-- ARGV     the queue, "1" to pause it
-- Returns  1, or 0 if it already was so
-- uses: base
allow_writes_when_full()
return redis.call(ARGV[2] == "1" and "SADD" or "SREM", $PAUSED, ARGV[1])
