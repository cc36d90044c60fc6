-- Permits, and the jobs that wait for one. A limit is a Limit of limits.py. With `per` it is a rate, and its permits
-- are the starts in the last `per` seconds. Without, its permits are the holders that are running one of its jobs.
local base = require("base")
local call, call_if_right_type, exact, whole = base.call, base.call_if_right_type, base.exact, base.whole
local limits = {}

-- In seconds, when to look at a limit again. A woken job may never come for its room, as when no worker is free.
local AFTER_WAKING, AFTER_WAKING_A_LANE = 5, 0.25
local WHILE_FULL = 3600 -- Only in case someone deletes the permits, since freeing one wakes a waiter.
local SHORTEST_PAUSE = 0.01 -- Lets the jobs just woken take their room before it is counted again.
local MOST_PASSING = 100

limits.has_woken = {} -- By id, the limits whose waiters this script has woken by freeing a permit.

-- How many more jobs may start now and, under a rate, when there will be room for another.
function limits.room(limit)
  local permits = $PERMITS .. limit.id
  if not limit.per then
    local free = limit.size - call("ZCARD", permits)
    return free > 0 and free or 0
  end
  call("ZREMRANGEBYSCORE", permits, "-inf", exact(base.now() - limit.per))
  local free = limit.size - call("ZCARD", permits)
  local excess = math.max(-free, 0)
  local next_to_lapse = call("ZRANGE", permits, whole(excess), whole(excess), "WITHSCORES")[2]
  return math.max(free, 0), next_to_lapse and math.max(next_to_lapse + limit.per, base.now() + SHORTEST_PAUSE)
end

-- `holder` is the session's name, a slash and the holder's own.
function limits.take_permit(limit, holder)
  call("ZADD", $PERMITS .. limit.id, limit.per and exact(base.now()) or "0", holder)
  if limit.per then
    call("PEXPIRE", $PERMITS .. limit.id, base.milliseconds(limit.per))
    local _, opens_at = limits.room(limit)
    if opens_at then
      call("ZADD", $LIMITS, "XX", "LT", exact(opens_at), limit.id)
    end
  end
end

-- A limit whose waiters were all cancelled still counts, until a wake finds none and forgets it.
local any_waiters -- Most of the time no limit has any, and one look says so.
function limits.has_waiters(id)
  if any_waiters == nil then
    any_waiters = call("EXISTS", $LIMITS) == 1
  end
  return any_waiters and call("EXISTS", $LIMIT .. id) == 1
end

-- Note that a master whose app declares this version of the limits is running.
function limits.renew_version(version)
  call("ZADD", $LIMIT_VERSIONS, "GT", exact(base.now() + version.ttl), version.hash)
end

-- Waiters are ordered by when they first waited, so a job that is woken and loses the race keeps its place.
local had_lanes -- Whether the limit of the last job to be parked had waiters in lanes before it.
function limits.park(wait, queue, lane, text)
  local places, limit = require("places"), wait.limit
  local place = places.waiters(limit.id, lane, queue)
  any_waiters, had_lanes = true, call("EXISTS", $WAITING_TURNS .. limit.id) == 1
  call("HSET", $LIMIT .. limit.id, "size", whole(limit.size), "per", limit.per and exact(limit.per) or "")
  limits.renew_version(wait.version)
  call("ZADD", $LIMITS, "NX", exact(base.now()), limit.id)
  local oldest = lane and call("ZRANGE", place.key, "0", "0", "WITHSCORES")[2]
  if lane and (not oldest or wait.lost_race and wait.since < tonumber(oldest)) then
    require("lanes").join_turns($WAITING_TURNS .. limit.id, lane, wait.lost_race)
  end
  -- Last, so that a step that fails leaves no copy here.
  places.count_waiters(place, call("ZADD", place.key, exact(wait.since), places.entry(place, text)))
  return place
end

-- A waiter has its `place` among the waiters, its `text`, and the `queue` that it goes back to.
local function read_waiter(id, lane, entry)
  local places = require("places")
  local place = places.waiters(id, lane)
  local text, queue = places.read_entry(place, entry)
  place.queue = queue or "default"
  base.spend(text)
  return { place = place, text = text, queue = places.queue(place.queue, place.lane) }
end

local function return_to_queue(waiter, at_front)
  local places, records = require("places"), require("records")
  local place = places.push(waiter.queue, waiter.text, at_front)
  places.remove(waiter.place, waiter.text)
  local record = records.of(require("payloads").job(waiter.text))
  if record then
    records.move(record, place)
  end
end

-- The next `wanted` waiters, with the lanes in turn. Waiters of a paused queue would leave their room unused, so they
-- are taken without counting. Also says whether the script's budget stopped it short.
local function next_waiters(id, wanted)
  local turns, chosen, taken, emptied, has_more = $WAITING_TURNS .. id, {}, {}, {}, true
  local function take(lane)
    if base.budget <= 0 then
      return nil
    end
    local key, rank = require("places").waiters(id, lane).key, taken[lane] or 0
    local entries = call("ZRANGE", key, whole(rank), whole(rank))
    if entries[1] then
      local waiter = read_waiter(id, lane, entries[1])
      chosen[#chosen + 1], taken[lane] = waiter, rank + 1
      wanted = wanted - 1 + (call_if_right_type("SISMEMBER", $PAUSED, waiter.place.queue) or 0)
    end
    local is_empty = call("ZCARD", key) <= rank + 1
    emptied[#emptied + 1] = is_empty and lane or nil
    return not is_empty
  end

  local lanes = require("lanes")
  if wanted > 0 and call("EXISTS", $WAITING .. id) == 1 then
    lanes.join_plain_lane(turns)
  end
  while wanted > 0 and has_more and base.budget > 0 do
    lanes.take_turns(turns, math.min(wanted, base.budget), take)
    if emptied[1] then
      call("ZREM", turns, unpack(emptied))
    end
    has_more, emptied = call("EXISTS", turns) == 1, {}
  end
  lanes.leave_turns(turns, {})
  return chosen, wanted > 0 and has_more
end

local function waiting_since(text)
  local job = require("payloads").describe(text)
  return job.waiting_since or job.enqueued_at or math.huge
end

-- The `count` jobs that were just put at this lane's front change places with the older jobs right behind them.
-- Those were woken earlier, and a stream of later ones would otherwise keep them from the workers.
local function let_older_pass(key, count, oldest)
  local passing = 0
  while passing < MOST_PASSING and base.budget > -MOST_PASSING do
    local text = call_if_right_type("LINDEX", key, whole(-1 - count - passing))
    if not text or waiting_since(text) >= oldest then
      break
    end
    passing = passing + 1
    base.spend(text)
  end
  if passing > 0 then
    local front = call("LRANGE", key, whole(-count - passing), "-1")
    call("LTRIM", key, "0", whole(-1 - count - passing))
    call("RPUSH", key, unpack(front, passing + 1))
    call("RPUSH", key, unpack(front, 1, passing))
  end
end

-- To the front of their queues. In a lane they stay behind any older jobs, as when no worker has come for those.
local function return_in_order(chosen)
  local behind, in_front, by_lane = {}, {}, {}
  for _, waiter in ipairs(chosen) do
    local key = waiter.queue.key
    local last = waiter.queue.lane and call_if_right_type("LINDEX", key, "0")
    local is_newest = last and waiting_since(last) < waiting_since(waiter.text)
    table.insert(is_newest and behind or in_front, waiter)
    if last and not is_newest then
      by_lane[key] = by_lane[key] or { count = 0, oldest = waiting_since(waiter.text) }
      by_lane[key].count = by_lane[key].count + 1
    end
  end
  for _, waiter in ipairs(behind) do
    return_to_queue(waiter, false)
  end
  for at = #in_front, 1, -1 do
    return_to_queue(in_front[at], true)
  end
  for key, woken in pairs(by_lane) do
    let_older_pass(key, woken.count, woken.oldest)
  end
end

-- Move up to `most` waiters that now fit back to their queues, and note when to look again.
function limits.wake(id, most)
  local size, per, is_rechecking = unpack(call("HMGET", $LIMIT .. id, "size", "per", "recheck_after"))
  local free, opens_at, now = 0, nil, base.now()
  if size then
    free, opens_at = limits.room({ id = id, size = tonumber(size), per = tonumber(per) })
  end
  local has_lanes = call("EXISTS", $WAITING_TURNS .. id) == 1
  local chosen, stopped_short = {}, false
  if free > 0 then
    chosen, stopped_short = next_waiters(id, math.min(free, most))
    return_in_order(chosen)
  end
  if call("EXISTS", $WAITING .. id, $WAITING_TURNS .. id) == 0 then
    call("DEL", $LIMIT .. id)
    call("ZREM", $LIMITS, id)
  elseif is_rechecking or stopped_short or free > most and per ~= "" then
    call("ZADD", $LIMITS, exact(now), id)
  elseif free == 0 then
    call("ZADD", $LIMITS, exact(opens_at or now + WHILE_FULL), id)
  else
    local soon = now + (has_lanes and chosen[1] and AFTER_WAKING_A_LANE or AFTER_WAKING)
    call("ZADD", $LIMITS, exact(math.min(opens_at or soon, soon)), id)
  end
end

-- Room may have opened since the job was turned away. Among lanes, that room is for a waiter that is on its way.
function limits.wake_after_parking(id)
  if not had_lanes then
    limits.wake(id, 1)
  end
end

-- Send a lane's waiters from after the score `after` back to be judged anew. Those that still do not fit come back with
-- their old score, which is behind the cursor. Returns the score to go on from, or nil at the lane's end.
function limits.return_all(id, lane, after)
  local key = require("places").waiters(id, lane).key
  while base.budget > 0 do
    local first = call("ZRANGEBYSCORE", key, "(" .. after, "+inf", "WITHSCORES", "LIMIT", "0", "1")
    if not first[1] then
      return nil
    end
    return_to_queue(read_waiter(id, lane, first[1]), false)
    after = call("ZCOUNT", key, exact(first[2]), exact(first[2])) > 0 and after or first[2]
  end
  return after
end

function limits.free_permit(id, holder)
  if call_if_right_type("ZREM", $PERMITS .. id, holder) == 1 and limits.has_waiters(id) then
    limits.has_woken[id] = true
    base.try_or_report("wake a waiter", limits.wake, id, 1)
  end
end

-- Free the permits of some holders of the session `name`. With `kept`, a set of ids, they keep those limits' permits.
function limits.free(name, holders, kept)
  for at, held in ipairs(call("HMGET", $HOLDERS .. name, unpack(holders))) do
    local ids, holder = held and cjson.decode(held) or {}, name .. "/" .. holders[at]
    for position = 2, #ids do -- The first item is a jid.
      if not (kept and kept[ids[position]]) then
        limits.free_permit(ids[position], holder)
      end
    end
  end
  if not kept then
    call("HDEL", $HOLDERS .. name, unpack(holders))
  end
end

return limits
