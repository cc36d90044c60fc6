-- uses: turns
-- The part of limits.lua for a limit whose waiters are in lanes, which take turns.
-- As `longest_waiters`.
local function waiters_in_turn(id, wanted)
  local turns, entries, bytes, taken, most = $WAITING_TURNS .. id, {}, 0, {}, wanted
  if call("EXISTS", $WAITING .. id) == 1 then
    join_plain_lane(turns)
  end
  take_turns(turns, most, function(lane)
    if bytes >= MOST_WOKEN_BYTES then
      return nil
    end
    local key, rank = waiting_key(id, lane), taken[lane] or 0
    local entry = call("ZRANGE", key, whole(rank), whole(rank))[1]
    if not entry then
      leave_turns(turns, { lane })
      return false
    end
    entries[#entries + 1], bytes, taken[lane] = entry, bytes + #entry, rank + 1
    wanted = wanted - 1 + (call_if_right_type("SISMEMBER", $PAUSED, string.match(entry, "[^\n]*")) or 0)
    return call("ZCARD", key) > rank + 1
  end)
  if taken[$PLAIN_LANE] == call("ZCARD", $WAITING .. id) then
    call("ZREM", turns, $PLAIN_LANE)
  end
  return entries, wanted > 0
end

local function time_in(text, field)
  local _, last = string.find(text, field, 1, true)
  return last and tonumber(string.match(text, "^[%d.]+", last + 1) or "")
end

local function since(text)
  return time_in(text, '"waiting_since":') or time_in(text, '"enqueued_at":') or math.huge
end

-- The `count` jobs that were just put at this lane's front change places with the older ones right behind them.
-- Those were woken earlier, and a stream of later ones would otherwise keep them from the workers.
local function let_older_pass(key, count, oldest)
  local MOST_PASSING, passing, bytes = 100, 0, 0
  while passing < MOST_PASSING and bytes < MOST_WOKEN_BYTES do
    local text = call_if_right_type("LINDEX", key, whole(-1 - count - passing))
    if not text or since(text) >= oldest then
      break
    end
    passing, bytes = passing + 1, bytes + #text
  end
  if passing > 0 then
    local front = call("LRANGE", key, whole(-count - passing), "-1")
    call("LTRIM", key, "0", whole(-1 - count - passing))
    call("RPUSH", key, unpack(front, passing + 1))
    call("RPUSH", key, unpack(front, 1, passing))
  end
end

-- To the front of their lanes, but behind any older jobs that are there, as when no worker has come for those.
local function return_in_order(id, entries)
  local behind, in_front, by_lane = {}, {}, {}
  for _, entry in ipairs(entries) do
    local place = queue_place(string.match(entry, "[^\n]*"), lane_of(entry))
    local last = place.lane and call_if_right_type("LINDEX", place.key, "0")
    local is_newest = last and since(last) < since(entry)
    table.insert(is_newest and behind or in_front, entry)
    if last and not is_newest then
      by_lane[place.key] = by_lane[place.key] or { count = 0, oldest = since(entry) }
      by_lane[place.key].count = by_lane[place.key].count + 1
    end
  end
  return_to_queues(id, behind, false)
  return_to_queues(id, in_front, true)
  for key, woken in pairs(by_lane) do
    let_older_pass(key, woken.count, woken.oldest)
  end
end
