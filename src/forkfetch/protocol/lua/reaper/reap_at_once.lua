-- A whole pass of the reaper in one step, during which nothing moves and Redis serves nobody.
-- request  count, a page's size; seconds, the most to take
-- Returns  the jid and job name of each lock freed, or nil if time ran out, in which case none is
-- uses: paging stamps locks
local request = cjson.decode(ARGV[1])
-- Time is estimated, since from Redis 7.2 on the clock stands still inside a script.
local SECONDS_PER_PLACE, SECONDS_PER_ENTRY, SECONDS_PER_BYTE = 5e-6, 1e-6, 2e-9

local places, live = { $SCHEDULE, $RETRY }, {}
local function add_places(prefix, names)
  for _, name in ipairs(names) do
    places[#places + 1] = prefix .. name
  end
end
local function keep(digest)
  live[digest] = true
end

if call("EXISTS", $LOCKS) == 0 then
  return {}
end
local function add_with_lanes(prefix, lanes_prefix, turns_prefix, names)
  add_places(prefix, names)
  for _, name in ipairs(names) do
    for _, lane in ipairs(call("ZRANGE", turns_prefix .. name, "0", "-1")) do
      places[#places + 1] = lanes_prefix .. lane .. ":" .. name
    end
  end
end
add_with_lanes($WAITING, $WAITING, $WAITING_TURNS, call("ZRANGE", $LIMITS, "0", "-1"))
add_with_lanes($QUEUE, $LANE, $TURNS, call("SMEMBERS", $QUEUES))
for _, identity in ipairs(call("HKEYS", $REGISTRY)) do
  add_places("", call("HKEYS", $LISTS .. identity))
end

local seconds_left = request.seconds
for _, key in ipairs(places) do
  local cursor, entries = "0", nil
  seconds_left = seconds_left - SECONDS_PER_PLACE
  repeat
    cursor, entries = page(key, cursor, request.count)
    for _, entry in ipairs(entries) do
      each_digest(entry, keep)
      seconds_left = seconds_left - SECONDS_PER_ENTRY - SECONDS_PER_BYTE * #entry
    end
    if seconds_left < 0 then
      return false
    end
  until cursor == "0"
end

local freed = {}
for _, digest in ipairs(call("ZRANGE", $LOCKS, "0", "-1")) do
  if not live[digest] or call("EXISTS", $LOCK .. digest) == 0 then
    freed[#freed + 1] = reap_lock(digest)
  end
end
return freed
