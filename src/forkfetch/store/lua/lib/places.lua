-- uses: stamps
-- A place is {kind, key, queue}. The kinds "queue" and "working" are lists, and the rest sorted sets.
-- A waiting job is stored after its queue's name and a newline, so that waking it needs no decoding.
local function member(place, payload)
  return place.kind == "waiting" and place.queue .. "\n" .. payload or payload
end

local function count_waiting(queue, change)
  if redis.call("HINCRBY", $WAITING_COUNTS, queue, change) <= 0 then
    redis.call("HDEL", $WAITING_COUNTS, queue)
  end
end

local function holds(place, payload)
  if place.kind == "queue" or place.kind == "working" then
    return redis.call("LPOS", place.key, payload, "RANK", place.kind == "queue" and 1 or -1)
  end
  return redis.call("ZSCORE", place.key, member(place, payload))
end

-- Returns whether the job was there.
local function remove(place, payload)
  local removed
  if place.kind == "queue" or place.kind == "working" then
    removed = redis.call("LREM", place.key, place.kind == "queue" and "1" or "-1", payload) == 1
  else
    removed = redis.call("ZREM", place.key, member(place, payload)) == 1
  end
  if removed and place.kind == "queue" then
    redis.call("INCR", $REMOVALS) -- This shifts the positions by which a reader pages.
  elseif removed and place.kind == "waiting" then
    count_waiting(place.queue, -1)
  end
  return removed
end

-- Returns the place. Jobs are fetched from the right, so that is the front.
local function push(queue, payload, at_front)
  local place = { kind = "queue", key = $QUEUE .. queue }
  redis.call("SADD", $QUEUES, queue)
  redis.call(at_front and "RPUSH" or "LPUSH", place.key, payload)
  return place
end

local function add_to_set(key, score, payload)
  redis.call("ZADD", key, score, payload)
  return { kind = "set", key = key }
end
