-- Drop some of the oldest dead jobs that are over the cap.
-- request  cap
-- Returns  the jobs dropped, abridged
-- uses: dead_jobs oldest
local request = cjson.decode(ARGV[1])
local MOST = 200

local over = call("ZCARD", $DEAD) - request.cap
if over <= 0 then
  return {}
end
local dropped = oldest($DEAD, math.huge, math.min(over, MOST))
call("ZREMRANGEBYRANK", $DEAD, "0", whole(#dropped - 1))
for position, text in ipairs(dropped) do
  forget_dead_job(text)
  dropped[position] = abridged(text, 65536)
end
return dropped
