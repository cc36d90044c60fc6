-- Pause or resume a queue, even on a full Redis.
-- request  queue, paused
-- Returns  1, or 0 if it already was so
-- uses: base
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
if request.paused then -- A waiter that was just woken into this queue will not come for its room.
  for _, id in ipairs(call("ZRANGE", $LIMITS, "0", "999")) do
    call("ZADD", $LIMITS, "XX", "LT", exact(now()), id)
  end
end
return (call(request.paused and "SADD" or "SREM", $PAUSED, request.queue))
