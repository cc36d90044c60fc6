-- Pause or resume a queue, even on a full Redis.
-- request  queue, paused
-- Returns  1, or 0 if it already was so
-- uses: base
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
return redis.call(request.paused and "SADD" or "SREM", $PAUSED, request.queue)
