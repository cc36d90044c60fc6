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

local function remove(place, payload)
  if place.kind == "working" then
    redis.call("LREM", place.key, -1, payload)
  elseif place.kind == "queue" then
    redis.call("LREM", place.key, 1, payload)
    redis.call("INCR", $REMOVALS) -- This shifts the positions by which a reader pages.
  elseif redis.call("ZREM", place.key, member(place, payload)) == 1 and place.kind == "waiting" then
    count_waiting(place.queue, -1)
  end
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
