-- Drop some of the oldest dead jobs that are over the cap.
-- ARGV     the cap
-- Returns  the jobs dropped
-- uses: oldest
local MOST = 200

local over = redis.call("ZCARD", $DEAD) - ARGV[1]
if over <= 0 then
  return {}
end
local dropped = oldest($DEAD, "+inf", math.min(over, MOST))
redis.call("ZREMRANGEBYRANK", $DEAD, 0, #dropped - 1)
return dropped
