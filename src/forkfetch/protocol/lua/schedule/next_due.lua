-- All that an idle housekeeper needs to know.
-- request  within, how many seconds to look ahead
-- Returns  the time; the size of the dead set; whether a running job is cancelled; when schedule, retry, the limits,
--          the work on batches and the schedules are next due ("inf": not so soon)
-- uses: base
local horizon = now() + cjson.decode(ARGV[1]).within
local reply = { exact(now()), call_if_right_type("ZCARD", $DEAD) or 0, call("EXISTS", $CANCELLING) }
for _, key in ipairs({ $SCHEDULE, $RETRY, $LIMITS, $BATCH_WORK, $SCHEDULES }) do
  local first = call_if_right_type("ZRANGEBYSCORE", key, "-inf", exact(horizon), "WITHSCORES", "LIMIT", "0", "1")
  reply[#reply + 1] = first and first[2] or "inf"
end
return reply
