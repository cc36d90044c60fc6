-- Every housekeeper tries each tick of a schedule, and the first is let through.
-- `job` is an EnqueueOptions of enqueue.py.
local base = require("base")
local call, exact = base.call, base.exact
local ticks = {}

function ticks.is_unclaimed(job)
  local version, last = unpack(call("HMGET", $SCHEDULE_RECORD .. job.schedule.id, "version", "last"))
  return version == job.schedule.version and tonumber(last) < job.tick -- Else it has been replaced or removed.
end

function ticks.claim(job)
  call("HSET", $SCHEDULE_RECORD .. job.schedule.id, "last", exact(job.tick))
end

return ticks
