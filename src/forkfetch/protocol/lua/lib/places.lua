-- uses: optional_keys problems
-- A place is a Place of places.py. The kinds "queue" and "working" are lists, and the rest sorted sets.
-- A waiting job is stored after its queue's name and a newline, so that waking it needs no decoding.
local function member(place, payload)
  return place.kind == "waiting" and place.queue .. "\n" .. payload or payload
end

-- A payload names its lane before its arguments, so nothing in those can pass for one.
local function lane_of(payload)
  local head = string.sub(payload, 1, string.find(payload, '"args":', 1, true) or 0)
  local _, last = string.find(head, '"queue_lane":"', 1, true)
  local lane = last and string.match(head, '^(%-?%d%d?%d?:[%w%%._~-]*)"', last + 1)
  return lane ~= $PLAIN_LANE and lane or nil
end

local function queue_place(queue, lane)
  return lane and { kind = "queue", key = $LANE .. lane .. ":" .. queue, queue = queue, lane = lane }
    or { kind = "queue", key = $QUEUE .. queue }
end

local lane_functions
local function lanes()
  if not lane_functions then
    -- uses: lanes
    lane_functions = { enter = enter_lane, left = left_lane, left_waiting = left_waiting_lane,
      count_waiters = count_lane_waiters, join_turns = join_turns }
  end
  return lane_functions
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
  if removed and place.lane then
    lanes()[place.kind == "queue" and "left" or "left_waiting"](place, 1)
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

-- Jobs are fetched from the right, so that is the front.
local function push_new(queue, payload, at_front, lane)
  call("SADD", $QUEUES, queue)
  local place = queue_place(queue, lane)
  if lane then
    lanes().enter(place, 1)
  end
  call(at_front and "RPUSH" or "LPUSH", place.key, payload)
  return place
end

-- For a job that is in Redis already, and so cannot be refused. With `keeps_turn`, its lane is the next to be served.
local last_listed
local function push(queue, payload, at_front, lane, keeps_turn)
  if queue ~= last_listed then
    check_right_to_remove()
    call_if_right_type("SADD", $QUEUES, queue)
    last_listed = queue
  end
  local place = queue_place(queue, lane or lane_of(payload))
  if place.lane then
    lanes().enter(place, 1, keeps_turn)
  end
  if call_if_right_type(at_front and "RPUSH" or "LPUSH", place.key, payload) then
    return place
  end
  report("The key " .. place.key .. " is not a list, so its jobs wait in the schedule. Rename or delete that key.")
  return add_to_set($SCHEDULE, now() + 10, payload)
end
