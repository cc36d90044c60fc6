-- uses: places
-- A limit is {id, size, per}. With `per` it is a rate, and its permits are the starts in the last `per`
-- seconds. Without, its permits are the working lists that are running one of its jobs.
local BACKSTOP_SECONDS, BACKSTOP_AMONG_LANES = 5, 0.25
local MOST_WOKEN, MOST_WOKEN_BYTES = 500, 1048576
local SHORTEST_PAUSE = 0.01 -- Lets the jobs just woken take their room before it is counted again.

-- How many more jobs may start now and, under a rate, when there will be room for another.
local function room(limit)
  local permits = $PERMITS .. limit.id
  if limit.per then
    call("ZREMRANGEBYSCORE", permits, "-inf", exact(now() - limit.per))
  end
  local free = limit.size - call("ZCARD", permits)
  local excess = math.max(-free, 0)
  local next_to_lapse = limit.per and call("ZRANGE", permits, whole(excess), whole(excess), "WITHSCORES")[2]
  return math.max(free, 0), next_to_lapse and math.max(next_to_lapse + limit.per, now() + SHORTEST_PAUSE)
end

local function waiting_key(id, lane)
  return lane and lane ~= $PLAIN_LANE and $WAITING .. lane .. ":" .. id or $WAITING .. id
end

-- Move up to `most` waiters that now fit to the front of their queues, and note when to look again.
local function wake(id, most)
  -- uses: waiters
  local stored = call("HMGET", $LIMIT .. id, "size", "per", "recheck_after", "has_lanes")
  local free, opens_at = 0, nil
  if stored[1] then
    free, opens_at = room({ id = id, size = tonumber(stored[1]), per = tonumber(stored[2]) })
  end
  local has_lanes = stored[4] and call("EXISTS", $WAITING_TURNS .. id) == 1
  local entries, stopped_short
  if has_lanes then
    -- uses: waiting_in_turn
    entries, stopped_short = waiters_in_turn(id, math.min(free, most))
    return_in_order(id, entries)
  else
    entries, stopped_short = longest_waiters(id, math.min(free, most))
    return_to_queues(id, entries, true)
  end
  if call("EXISTS", $WAITING .. id, $WAITING_TURNS .. id) == 0 then
    call("DEL", $LIMIT .. id)
    call("ZREM", $LIMITS, id)
  elseif stored[3] or stopped_short or (free > most and (most == MOST_WOKEN or stored[2] ~= "")) then
    call("ZADD", $LIMITS, exact(now()), id)
  else
    -- A woken job may never come for its room, as when higher priorities keep the workers busy.
    local backstop = now() + (has_lanes and entries[1] and BACKSTOP_AMONG_LANES or BACKSTOP_SECONDS)
    local due = opens_at and (free == 0 and opens_at or math.min(opens_at, backstop)) or backstop
    call("ZADD", $LIMITS, exact(due), id)
  end
end

-- Note that a master whose app declares this version of the limits is running.
local function renew_version(version)
  call("ZADD", $LIMIT_VERSIONS, "GT", exact(now() + version.ttl), version.hash)
end

-- Waiters are ordered by when they first waited, so one that is woken and loses the race keeps its place.
local function park(wait, queue, payload)
  local limit, lane = wait.limit, lane_of(payload)
  local place = { kind = "waiting", key = waiting_key(limit.id, lane), queue = queue, lane = lane,
    limit = lane and limit.id }
  call("HSET", $LIMIT .. limit.id, "size", whole(limit.size), "per", limit.per and exact(limit.per) or "")
  renew_version(wait.version)
  call("ZADD", $LIMITS, "NX", exact(now()), limit.id)
  local oldest = lane and call("ZRANGE", place.key, "0", "0", "WITHSCORES")[2]
  if lane and (not oldest or wait.lost_race and wait.since < tonumber(oldest)) then
    call("HSET", $LIMIT .. limit.id, "has_lanes", "1")
    lanes().join_turns($WAITING_TURNS .. limit.id, lane, wait.lost_race)
  end
  -- Last, so that a step that fails leaves no copy here.
  local added = call("ZADD", place.key, exact(wait.since), member(place, payload))
  count_waiting(queue, added)
  if lane then
    lanes().count_waiters(queue, lane, added)
  end
  return place
end

local woken_for = {}
local function free_permit(id, holder)
  if call("ZREM", $PERMITS .. id, holder) == 1 and call("EXISTS", $WAITING .. id, $WAITING_TURNS .. id) > 0 then
    woken_for[id] = true
    wake(id, 1)
  end
end

local function release_permits(list)
  local ids = call("HKEYS", $HELD .. list)
  for _, id in ipairs(ids) do
    try_or_report("free a permit", free_permit, id, list)
  end
  if #ids > 0 then
    call("DEL", $HELD .. list)
  end
end
