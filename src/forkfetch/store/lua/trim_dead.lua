-- Drop some of the oldest dead jobs that are over the cap.
-- ARGV     the cap
-- Returns  the jobs dropped
local MOST = 200

local over = math.min(redis.call("ZCARD", $DEAD) - ARGV[1], MOST)
if over <= 0 then
  return {}
end
local dropped = redis.call("ZRANGE", $DEAD, 0, over - 1)
redis.call("ZREMRANGEBYRANK", $DEAD, 0, over - 1)
return dropped
