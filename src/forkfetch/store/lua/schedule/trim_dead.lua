-- Drop some of the oldest dead jobs that are over the cap.
-- request  cap
-- Returns  the jobs dropped
-- uses: oldest
local request = cjson.decode(ARGV[1])
local MOST = 200

local over = redis.call("ZCARD", $DEAD) - request.cap
if over <= 0 then
  return {}
end
local dropped = oldest($DEAD, "+inf", math.min(over, MOST))
redis.call("ZREMRANGEBYRANK", $DEAD, 0, #dropped - 1)
return dropped
