-- Whether a --burst master has anything left to do.
-- request  queues, the master's
-- Returns  how many jobs are in them (unless paused), waiting on a limit for them, or due anywhere
-- uses: base
local request = cjson.decode(ARGV[1])
local count = redis.call("ZCOUNT", $SCHEDULE, "-inf", now()) + redis.call("ZCOUNT", $RETRY, "-inf", now())
for _, queue in ipairs(request.queues) do
  if redis.call("SISMEMBER", $PAUSED, queue) == 0 then
    count = count + redis.call("LLEN", $QUEUE .. queue) + (redis.call("HGET", $WAITING_COUNTS, queue) or 0)
  end
end
return count
