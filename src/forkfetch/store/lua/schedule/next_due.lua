-- All that an idle housekeeper needs to know.
-- Returns  the time; the size of the dead set; when schedule, retry and the limits are next due ("inf": never)
-- uses: base
local reply = { as_text(now()), redis.call("ZCARD", $DEAD) }
for _, key in ipairs({ $SCHEDULE, $RETRY, $LIMITS }) do
  reply[#reply + 1] = redis.call("ZRANGE", key, 0, 0, "WITHSCORES")[2] or "inf"
end
return reply
