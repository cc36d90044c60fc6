-- Permits, and the jobs that wait for one. A limit is a Limit of limits.py. With `per` it is a rate, and its permits
-- are the starts in the last `per` seconds. Without, its permits are the holders that are running one of its jobs.
local base = require("base")
local call, call_if_right_type, exact, whole = base.call, base.call_if_right_type, base.exact, base.whole
local limits = {}

-- In seconds, when to look at a limit again.
local WHILE_FULL = 3600 -- Only in case someone deletes the permits, since freeing one wakes a waiter.
local SHORTEST_PAUSE = 0.01 -- Lets the jobs just woken take their room before it is counted again.
local FIRST_CHECK, LONGEST_CHECK = 5, 60 -- For tickets whose jobs are lost.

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

local any_lines -- Looking it up would slow each job that has a limit.
function limits.may_have_lines()
  any_lines = any_lines or require("tickets").any_lines
  return any_lines()
end

-- A line whose waiters were all cancelled still counts, until a wake finds none and forgets it.
function limits.has_line(id)
  return limits.may_have_lines() and call("EXISTS", $LIMIT .. id) == 1
end

-- Note that a master whose app declares this version of the limits is running.
function limits.renew_version(version)
  call("ZADD", $LIMIT_VERSIONS, "GT", exact(base.now() + version.ttl), version.hash)
end

-- Waiters are ordered by a time that stays with them, so a job that is woken in vain keeps its place.
function limits.park(wait, queue, lane, text)
  local places = require("places")
  local place = places.waiters(wait.limit.id, lane, queue)
  local line = require("lines").open(wait.limit, queue, true, base.now())
  limits.renew_version(wait.version)
  local oldest = lane and call("ZRANGE", place.key, "0", "0", "WITHSCORES")[2]
  if lane and (not oldest or wait.lost_race and wait.since < tonumber(oldest)) then
    require("lanes").join_turns($WAITING_TURNS .. line, lane, wait.lost_race)
  end
  -- Last, so that a step that fails leaves no copy here.
  places.count_waiters(place, call("ZADD", place.key, exact(wait.since), places.entry(place, text)))
  return place
end

-- For a job that a fetch has not admitted. Under a limit of one, the jobs that are fetched after it must not go first.
-- The limit of a unique lock is left out, since a job that it turns away is dropped as a duplicate.
function limits.keep_place(wanted, queue, lane, text)
  for _, limit in ipairs(wanted) do
    local since = limit.size == 1 and not string.find(limit.id, "^unique ") and require("tickets").standing(text)
    if since then
      local line = require("lines").open(limit, queue, false, base.now() + FIRST_CHECK)
      require("tickets").issue(line, lane, text, since)
    end
  end
end

-- For a job that has gone back to the front of its queue. Its permit may be freed in another step, and waiters that are
-- woken may land ahead of it. Where a limit has no line, the job's place in the queue is enough.
function limits.keep_place_of_returned(queue, text)
  local lined_up = {}
  for _, id in ipairs(require("tickets").possible_limits(text)) do
    lined_up[#lined_up + 1] = call("HGET", $LIMIT .. id, "size") == "1" and { id = id, size = 1 } or nil
  end
  limits.keep_place(lined_up, queue.queue, queue.lane, text)
end

-- The longer a line has been awaited, the less often its tickets are checked.
local function next_check(line, checked_at)
  local last = math.max(line.awaited_since, tonumber(checked_at or 0))
  return last + math.min(math.max(last - line.awaited_since, FIRST_CHECK), LONGEST_CHECK)
end

-- Note whether room is kept for a line, or forget one that is empty. Returns whether the line is left.
local function update_line(line, free)
  local has_tickets = line.woken > 0 or line.woken_now or require("tickets").count(line.name) > 0
  if not (has_tickets or require("lines").has_waiters(line)) then
    call("ZREM", $WAITING_QUEUES .. line.limit, line.queue)
    return false
  end
  local since = (line.woken > 0 or has_tickets and free > 0) and (line.awaited_since or base.now())
  since = line.woken == 0 and line.woken_now and base.now() or since
  if since ~= line.awaited_since then
    call("ZADD", $WAITING_QUEUES .. line.limit, exact(since or 0), line.queue)
  end
  line.awaited_since = since
  return true
end

-- Move up to `most` waiters that now fit back to their queues, and note when to look again.
function limits.wake(id, most)
  local lines, tickets, now = require("lines"), require("tickets"), base.now()
  tickets.given_up[id] = nil
  if base.budget <= 0 then
    return call("ZADD", $LIMITS, "XX", exact(now), id)
  end
  local size, per, checked_at, rechecks = unpack(call("HMGET", $LIMIT .. id, "size", "per", "checked_at", "rechecks"))
  local all, free, opens_at, might_fit_more = lines.of(id), 0, nil, false
  if size and all[1] then
    free, opens_at = limits.room({ id = id, size = tonumber(size), per = tonumber(per) })
  end
  for _, line in ipairs(all) do
    line.woken = tickets.count_woken(line.name)
  end
  base.budget = base.budget - #all / 4
  if free > 0 then
    local chosen
    chosen, might_fit_more = lines.choose(all, free, most, most == math.huge)
    lines.return_in_order(chosen)
  end

  local look_at, is_any_left = might_fit_more and now or opens_at or now + WHILE_FULL, false
  rechecks = rechecks and cjson.decode(rechecks) or {}
  for _, line in ipairs(all) do
    if update_line(line, free) then
      local since = line.awaited_since
      local late_at = since and since + lines.PATIENCE
      is_any_left = true
      look_at = math.min(look_at, since and next_check(line, checked_at) or look_at)
      if rechecks[line.queue] and line.woken < lines.MOST_PASSING then
        look_at = now
      elseif since and free > 0 and late_at > now and (#all > 1 or line.has_lanes) then
        look_at = math.min(look_at, late_at)
      elseif since and line.wants_more then
        look_at = math.min(look_at, now + lines.PATIENCE - (now - since) % lines.PATIENCE)
      end
    end
  end
  if is_any_left then
    call("ZADD", $LIMITS, exact(look_at), id)
  else
    call("DEL", $LIMIT .. id)
    call("ZREM", $LIMITS, id)
  end
end

-- A housekeeper's look: drop the tickets of lost jobs, go on with judging waiters anew, and wake all that fit.
function limits.look_at(id)
  local lines = require("lines")
  local checked_at, rechecks = unpack(call("HMGET", $LIMIT .. id, "checked_at", "rechecks"))
  local scans, scans_left, has_checked, has_dropped = rechecks and cjson.decode(rechecks) or {}, {}, false, false
  for _, line in ipairs(lines.of(id)) do
    if line.awaited_since and next_check(line, checked_at) <= base.now() then
      has_checked, has_dropped = true, require("tickets").drop_lost(line.name, line.queue) or has_dropped
    end
    scans_left[line.queue] = scans[line.queue] and lines.recheck(line, scans[line.queue]) and scans[line.queue] or nil
  end
  if has_checked and not has_dropped then
    call("HSET", $LIMIT .. id, "checked_at", exact(base.now()))
  end
  if next(scans_left) then
    call("HSET", $LIMIT .. id, "rechecks", cjson.encode(scans_left))
  elseif rechecks then
    call("HDEL", $LIMIT .. id, "rechecks")
  end
  limits.wake(id, math.huge)
end

-- Pass on the room of the tickets that have been given up.
function limits.wake_after_tickets()
  for id in pairs(require("tickets").given_up) do
    base.try_or_report("wake a waiter", limits.wake, id, 1)
  end
end

-- Room may have opened since the job was turned away.
function limits.wake_after_parking(id)
  limits.wake(id, 1)
end

function limits.free_permit(id, holder)
  if call_if_right_type("ZREM", $PERMITS .. id, holder) == 1 and limits.has_line(id) then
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
