-- Every housekeeper tries each tick of a schedule, and the first is let through. `job` is an EnqueueOptions of enqueue.py.
local base = require("base")
local call, exact = base.call, base.exact
local ticks = {}

function ticks.is_unclaimed(job)
  if job.cron then
    return tonumber(call("HGET", $CRON, job.cron) or 0) < job.tick
  end
  local version, last = unpack(call("HMGET", $SCHEDULE_RECORD .. job.schedule.name, "version", "last"))
  return version == job.schedule.version and tonumber(last) < job.tick -- Else it has been replaced or removed.
end

function ticks.claim(job)
  if job.cron then
    return call("HSET", $CRON, job.cron, exact(job.tick))
  end
  call("HSET", $SCHEDULE_RECORD .. job.schedule.name, "last", exact(job.tick))
  call("ZADD", $SCHEDULES, exact(job.schedule.next_tick), job.schedule.name)
end

return ticks
