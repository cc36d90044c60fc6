-- Read the first jobs that are due, a few at a time so that large ones do not hold Redis.
-- ARGV  the sorted set, the most to return
-- uses: base
local STEP, MOST_BYTES = 20, 1048576

local jobs, bytes = {}, 0
repeat
  local found = redis.call("ZRANGEBYSCORE", ARGV[1], "-inf", now(), "LIMIT", #jobs, STEP)
  for _, job in ipairs(found) do
    if bytes < MOST_BYTES then
      jobs[#jobs + 1], bytes = job, bytes + #job
    end
  end
until #found < STEP or #jobs >= tonumber(ARGV[2]) or bytes >= MOST_BYTES
return jobs
