-- The steps of the migration that concern limits. Each takes from a key of an earlier format, so a repeat does nothing.
local base, places = require("base"), require("places")
local call, exact = base.call, base.exact

-- Keep the starts of rates under their new ids.
-- request  ids, the new one for each old one
function scripts.rename_starts(request)
  for old, new in pairs(request.ids) do
    if call("EXISTS", $PERMITS .. old) == 1 then
      call("RENAME", $PERMITS .. old, $PERMITS .. new)
    end
  end
end

-- Move waiters to the lines of their queues. The counts of waiters stay as they are.
-- request    old and new, the limit's ids; key and lane, of the waiters; is_last, once all have moved
-- ARGV[2..]  for each: its entry, its job as it is to be, and the latest time by which that is placed, if that is a number
function scripts.move_waiters(request)
  local old, new, lane = request.old, request.new, request.lane or nil
  local size, per = unpack(call("HMGET", $LIMIT .. old, "size", "per"))
  local limit = { id = new, size = tonumber(size) or 1, per = tonumber(per or "") }
  for at = 2, #ARGV, 3 do
    local since = call("ZSCORE", request.key, ARGV[at])
    if since then
      local queue = select(2, places.read_entry({ kind = "waiting" }, ARGV[at])) or "default"
      local line, place = require("lines").open(limit, queue, true, base.now()), places.waiters(new, lane, queue)
      if place.lane and call("EXISTS", place.key) == 0 then
        require("lanes").join_turns($WAITING_TURNS .. line, place.lane)
      end
      since = math.min(tonumber(since), tonumber(ARGV[at + 2]) or math.huge)
      call("ZADD", place.key, exact(since), places.entry(place, ARGV[at + 1]))
      call("ZREM", request.key, ARGV[at])
    end
  end
  if request.is_last then
    call("DEL", $WAITING_TURNS .. old)
    if call("EXISTS", $WAITING_QUEUES .. old) == 0 then
      call("DEL", $LIMIT .. old)
      call("ZREM", $LIMITS, old)
    end
  end
end
