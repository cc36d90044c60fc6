-- Whether a --burst master has anything left to do.
-- request  queues, the master's
-- Returns  how many jobs are in them (unless paused), waiting on a limit for them, or due or to be released anywhere
-- uses: base
local request = cjson.decode(ARGV[1])
local count = call_if_right_type("ZCARD", $BATCH_WORK) or 0
for _, key in ipairs({ $SCHEDULE, $RETRY }) do
  count = count + (call_if_right_type("ZCOUNT", key, "-inf", exact(now())) or 0)
end
for _, queue in ipairs(request.queues) do
  if call_if_right_type("SISMEMBER", $PAUSED, queue) ~= 1 then
    count = count + (call_if_right_type("LLEN", $QUEUE .. queue) or 0)
      + (call_if_right_type("HGET", $WAITING_COUNTS, queue) or 0)
      + math.abs(call_if_right_type("HGET", $LANE_COUNTS, queue) or 0)
  end
end
return count
