-- Adding a payload to a place, and taking it out. A place is a Place of places.py.
local base = require("base")
local call, call_if_right_type, exact, whole = base.call, base.call_if_right_type, base.exact, base.whole
local places = {}

local LONG_QUEUE, NEAR_AN_END = 1000, "100"

function places.queue(name, lane)
  return { kind = "queue", key = base.queue_key(name, lane), queue = name, lane = lane }
end

function places.waiters(limit, lane, queue)
  lane = lane ~= $PLAIN_LANE and lane or nil
  local key = $WAITING .. (lane and lane .. ":" or "") .. base.line(limit, queue)
  return { kind = "waiting", key = key, queue = queue, lane = lane, limit = limit }
end

function places.is_list(place)
  return place.kind == "queue" or place.kind == "working" or place.kind == "suspects"
end

-- A waiter is stored after its queue's name and a newline, so that waking it needs no decoding.
function places.entry(place, text)
  return place.kind == "waiting" and place.queue .. "\n" .. text or text
end

-- The payload of an entry and, for a waiter, its queue.
function places.read_entry(place, entry)
  local newline = place.kind == "waiting" and string.find(entry, "\n", 1, true)
  if newline then
    return string.sub(entry, newline + 1), string.sub(entry, 1, newline - 1)
  end
  return entry
end

function places.count_waiters(place, change)
  if (call_if_right_type("HINCRBY", $WAITING_COUNTS, place.queue, whole(change)) or 1) <= 0 then
    call("HDEL", $WAITING_COUNTS, place.queue)
  end
  if place.lane then
    require("lanes").count_waiters(place, change)
  end
end

-- The end of a list from which to look. A worker settles its oldest jobs first, and a clean-up the newest.
local function direction(place)
  return (place.kind == "queue" and not place.from_front or place.newest_first) and "1" or "-1"
end

function places.holds(place, text)
  if places.is_list(place) then
    return (call("LPOS", place.key, text, "RANK", direction(place)))
  end
  return (call("ZSCORE", place.key, places.entry(place, text)))
end

-- Only a job whose header has limits, or one that has waited, can have one.
function places.may_have_tickets(text)
  local limits = select(5, require("payloads").parts_in_place(text))
  return limits and limits ~= "" or string.find(text, '"waiting_on":', 1, true)
end

function places.give_up_tickets(queue, text)
  if places.may_have_tickets(text) then
    require("tickets").give_up(queue, text)
  end
end

local just_put_in_front

-- Returns whether the payload was there. A job that is given back is still on its way, and so keeps its tickets.
function places.remove(place, text)
  local is_given_back = text == just_put_in_front
  just_put_in_front = nil
  if places.is_list(place) then
    if call("LREM", place.key, direction(place), text) == 0 then
      return false
    elseif place.queue and not is_given_back then
      places.give_up_tickets(place.queue, text)
    end
  elseif call("ZREM", place.key, places.entry(place, text)) == 0 then
    return false
  end
  if place.kind == "queue" then
    places.count_removals(place, 1)
  elseif place.kind == "waiting" then
    places.count_waiters(place, -1)
  end
  return true
end

function places.count_removals(queue, count)
  call("INCRBY", $REMOVALS, whole(count)) -- They shift the positions by which paging.lua reads.
  if queue.lane then
    require("lanes").leave(queue, count)
  end
end

-- As `remove`, but it takes the same time in any backlog, and so leaves a payload that is deep in a long queue.
function places.remove_if_near(place, text)
  if place.kind == "queue" then
    local length = call_if_right_type("LLEN", place.key) or 0
    local depth_text = length > LONG_QUEUE and NEAR_AN_END or "0"
    place.from_front = length > 0 and call("LPOS", place.key, text, "RANK", "-1", "MAXLEN", depth_text)
    if not (place.from_front or length > LONG_QUEUE and call("LPOS", place.key, text, "MAXLEN", depth_text)) then
      return false
    end
  end
  return places.remove(place, text)
end

-- A job is added to its new place first. Were the removal then refused, for lack of a right, each try would copy it.
local may_remove = false
function places.check_right_to_remove()
  if not may_remove then
    call("ZREM", KEYS[1], "")
    call("LREM", KEYS[1], "0", "")
    call("LTRIM", KEYS[1], "0", "0")
    may_remove = true
  end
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

-- This and the two functions below return the place.
function places.add_to_set(kind, score, text)
  local key = kind == "schedule" and $SCHEDULE or kind == "retry" and $RETRY or $DEAD
  call("ZADD", key, exact(free_score(key, score)), text)
  return { kind = kind, key = key }
end

-- For a producer, which hears of any error. Jobs are fetched from the right, so that is the front.
function places.push_new(queue, text, at_front)
  call("SADD", $QUEUES, queue.queue)
  if queue.lane then
    require("lanes").enter(queue, 1)
  end
  call(at_front and "RPUSH" or "LPUSH", queue.key, text)
  return queue
end

-- For a job that is in Redis already, and so cannot be refused. With `keeps_turn`, its lane is the next to be served.
local last_listed
function places.push(queue, text, at_front, keeps_turn)
  if queue.queue ~= last_listed then
    places.check_right_to_remove()
    call_if_right_type("SADD", $QUEUES, queue.queue)
    last_listed = queue.queue
  end
  if queue.lane then
    require("lanes").enter(queue, 1, keeps_turn)
  end
  if call_if_right_type(at_front and "RPUSH" or "LPUSH", queue.key, text) then
    just_put_in_front = at_front and text
    return queue
  end
  base.report("The key " .. queue.key .. " is not a list, so its jobs wait in the schedule. Rename or delete that key.")
  return places.add_to_set("schedule", base.now() + 10, text)
end

return places
