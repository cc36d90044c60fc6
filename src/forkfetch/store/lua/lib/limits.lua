-- uses: places
-- A limit is {id, size, per}. With `per` it is a rate, and its permits are the starts in the last `per`
-- seconds. Without, its permits are the working lists that are running one of its jobs.
local BACKSTOP_SECONDS = 5
local MOST_WOKEN = 500
local SHORTEST_PAUSE = 0.01 -- Lets the jobs just woken take their room before it is counted again.

-- How many more jobs may start now and, under a rate, when there will be room for another.
local function room(limit)
  local permits = $PERMITS .. limit.id
  if limit.per then
    redis.call("ZREMRANGEBYSCORE", permits, "-inf", now() - limit.per)
  end
  local free = limit.size - redis.call("ZCARD", permits)
  local excess = free < 0 and -free or 0 -- Never -0, which Redis 6.2 refuses as an index.
  local next_to_lapse = limit.per and redis.call("ZRANGE", permits, excess, excess, "WITHSCORES")[2]
  return math.max(free, 0), next_to_lapse and math.max(next_to_lapse + limit.per, now() + SHORTEST_PAUSE)
end

local function return_to_queues(id, entries, at_front)
  for step = 1, #entries do
    local entry = entries[at_front and #entries + 1 - step or step]
    local newline = string.find(entry, "\n", 1, true)
    local queue, payload = string.sub(entry, 1, newline - 1), string.sub(entry, newline + 1)
    stamp(push(queue, payload, at_front), payload)
    remove({ kind = "waiting", key = $WAITING .. id, queue = queue }, payload)
  end
end

-- Move up to `most` waiters that now fit to the front of their queues, and note when to look again.
local function wake(id, most)
  local stored = redis.call("HMGET", $LIMIT .. id, "size", "per", "recheck_after")
  local free, opens_at = 0, nil
  if stored[1] then
    free, opens_at = room({ id = id, size = tonumber(stored[1]), per = tonumber(stored[2]) })
  end
  if free > 0 then
    return_to_queues(id, redis.call("ZRANGE", $WAITING .. id, 0, math.min(free, most) - 1), true)
  end
  if redis.call("EXISTS", $WAITING .. id) == 0 then
    redis.call("DEL", $LIMIT .. id)
    redis.call("ZREM", $LIMITS, id)
  elseif stored[3] or (free > most and (most == MOST_WOKEN or stored[2] ~= "")) then
    redis.call("ZADD", $LIMITS, now(), id)
  else
    local backstop = now() + BACKSTOP_SECONDS -- A woken job may never come for its room.
    redis.call("ZADD", $LIMITS, opens_at and (free == 0 and opens_at or math.min(opens_at, backstop)) or backstop, id)
  end
end

-- Note that a master whose app declares this version of the limits is running.
local function renew_version(version)
  redis.call("ZADD", $LIMIT_VERSIONS, "GT", now() + version.ttl, version.hash)
end

-- Waiters are ordered by when they first waited, so one that is woken and loses the race keeps its place.
local function park(wait, queue, payload)
  local limit = wait.limit
  local place = { kind = "waiting", key = $WAITING .. limit.id, queue = queue }
  count_waiting(queue, redis.call("ZADD", place.key, wait.since, member(place, payload)))
  redis.call("HSET", $LIMIT .. limit.id, "size", limit.size, "per", limit.per or "")
  renew_version(wait.version)
  return place
end

local woken_for = {}
local function free_permit(id, holder)
  if redis.call("ZREM", $PERMITS .. id, holder) == 1 and redis.call("EXISTS", $WAITING .. id) == 1 then
    woken_for[id] = true
    wake(id, 1)
  end
end

local function release_permits(list)
  local ids = redis.call("HKEYS", $HELD .. list)
  for _, id in ipairs(ids) do
    free_permit(id, list)
  end
  if #ids > 0 then
    redis.call("DEL", $HELD .. list)
  end
end
