-- uses: optional_keys problems
-- A place is {kind, key, queue}. The kinds "queue" and "working" are lists, and the rest sorted sets.
-- A waiting job is stored after its queue's name and a newline, so that waking it needs no decoding.
local function member(place, payload)
  return place.kind == "waiting" and place.queue .. "\n" .. payload or payload
end

local function count_waiting(queue, change)
  if (call_if_right_type("HINCRBY", $WAITING_COUNTS, queue, whole(change)) or 1) <= 0 then
    call("HDEL", $WAITING_COUNTS, queue)
  end
end

-- The end of a list from which to look for a job. A working list's jobs mostly leave it oldest first.
local function direction(place)
  return (place.kind == "queue" and not place.from_front or place.is_recent) and "1" or "-1"
end

local function holds(place, payload)
  if place.kind == "queue" or place.kind == "working" then
    return (call("LPOS", place.key, payload, "RANK", direction(place)))
  end
  return (call("ZSCORE", place.key, member(place, payload)))
end

-- A job is added to its new place first. Were the removal then refused, for lack of a right, each try would copy it.
local may_remove = false
local function check_right_to_remove()
  if not may_remove then
    call("ZREM", KEYS[1], "")
    call("LREM", KEYS[1], "0", "")
    call("LTRIM", KEYS[1], "0", "0")
    may_remove = true
  end
end

-- Returns whether the job was there.
local function remove(place, payload)
  local removed
  if place.kind == "queue" or place.kind == "working" then
    removed = call_on_sound_key("LREM", place.key, direction(place), payload) == 1
  else
    removed = call("ZREM", place.key, member(place, payload)) == 1
  end
  if removed and place.kind == "queue" then
    call("INCR", $REMOVALS) -- This shifts the positions by which a reader pages.
  elseif removed and place.kind == "waiting" then
    count_waiting(place.queue, -1)
  end
  return removed
end

-- No two jobs share a score. To act on one job, Sidekiq removes all that have its score and then puts the others back.
local last_wanted, last_given
local function free_score(key, wanted)
  local step = math.max(1e-6, wanted * 2 ^ -51)
  local score = wanted == last_wanted and last_given + step or wanted
  while call("ZCOUNT", key, exact(score), exact(score)) > 0 do
    local last = call("ZREVRANGEBYSCORE", key, exact(score + 0.02), exact(score), "WITHSCORES", "LIMIT", "0", "1")
    score = last[2] + step
  end
  last_wanted, last_given = wanted, score
  return score
end

-- Each of these three returns the place.
local function add_to_set(key, score, payload)
  call("ZADD", key, exact(free_score(key, score)), payload)
  return { kind = "set", key = key }
end

local function push_new(queue, payload)
  call("SADD", $QUEUES, queue)
  call("LPUSH", $QUEUE .. queue, payload)
  return { kind = "queue", key = $QUEUE .. queue }
end

-- For a job that is in Redis already, and so cannot be refused. Jobs are fetched from the right, so that is the front.
local last_listed
local function push(queue, payload, at_front)
  local key = $QUEUE .. queue
  if queue ~= last_listed then
    check_right_to_remove()
    call_if_right_type("SADD", $QUEUES, queue)
    last_listed = queue
  end
  if call_if_right_type(at_front and "RPUSH" or "LPUSH", key, payload) then
    return { kind = "queue", key = key }
  end
  report("The key " .. key .. " is not a list, so its jobs wait in the schedule. Rename or delete that key.")
  return add_to_set($SCHEDULE, now() + 10, payload)
end
