-- A ticket keeps a job's place in a limit's line while the job is not among the waiters. It is in its queue or on a
-- working list then: it was woken or given back, or a fetch has turned it away and its worker has yet to make it wait.
-- A line's tickets are the jobs' texts, scored by priority if woken. Each lane also has their digests, by age.
local base, payloads = require("base"), require("payloads")
local call, call_if_right_type, exact, whole = base.call, base.call_if_right_type, base.exact, base.whole
local tickets = {}

local NOT_WOKEN, LOWEST_PRIORITY = -1000, -100
local DEEPEST, MOST_CHECKED = 10000, 20

tickets.given_up = {} -- The ids of the limits that have had a ticket back in this script, and no look since.

local function of_lane(line, lane)
  return $LANE_TICKETS .. (lane or $PLAIN_LANE) .. ":" .. line
end

local last_text, last_job
local function described(text)
  if text ~= last_text then
    last_text, last_job = text, payloads.describe(text)
  end
  return last_job
end

-- The time by which a job is placed in a line, if it has one; and the limit that it last waited on, if any.
function tickets.standing(text)
  local job = described(text)
  return job.waiting_since or job.enqueued_at, job.waiting_on
end

function tickets.issue(line, lane, text, since, is_woken)
  call("ZADD", $TICKETS .. line, "GT", whole(is_woken and require("lanes").priority(lane) or NOT_WOKEN), text)
  local key, digest = of_lane(line, lane), redis.sha1hex(text)
  call("ZADD", key, exact(since), digest)
end

local function take_back(line, lane, text)
  if call_if_right_type("ZREM", $TICKETS .. line, text) == 1 then
    local key, digest = of_lane(line, lane), redis.sha1hex(text)
    call_if_right_type("ZREM", key, digest)
    return true
  end
end

local any_lines -- Most of the time no limit has a line, and one look says so.
function tickets.any_lines()
  if any_lines == nil then
    any_lines = call("EXISTS", $LIMITS) == 1
  end
  return any_lines
end

function tickets.note_line()
  any_lines = true
end

-- The ids of the limits of which this job can have a ticket; then its lane.
function tickets.possible_limits(text)
  if not tickets.any_lines() then
    return {}
  end
  local job = payloads.header(text) or { limits = "" }
  local _, woken_by = tickets.standing(text)
  local ids = { woken_by }
  for _, limit in ipairs(payloads.limits(job.limits)) do
    ids[#ids + 1] = limit.size == 1 and limit.id ~= woken_by and limit.id or nil
  end
  return ids, job.lane
end

-- For a job that starts, waits, or is on its way no more. Unless the script looks at its limits, a housekeeper will.
function tickets.give_up(queue, text)
  local ids, lane = tickets.possible_limits(text)
  for _, id in ipairs(ids) do
    if take_back(base.line(id, queue), lane, text) then
      call("ZADD", $LIMITS, "XX", exact(base.now()), id)
      tickets.given_up[id] = true
    end
  end
end

-- For a job that has been fetched and has yet to ask. A check would not find it in its queue, and take it for lost.
function tickets.put_off_checks(queue, text)
  for _, id in ipairs((tickets.possible_limits(text))) do
    if call("ZSCORE", $TICKETS .. base.line(id, queue), text) then
      call("HSET", $LIMIT .. id, "checked_at", exact(base.now()))
    end
  end
end

function tickets.count(line)
  return (call("ZCARD", $TICKETS .. line))
end

-- Those of a lower priority than `least` do not count.
function tickets.count_woken(line, least)
  return (call("ZCOUNT", $TICKETS .. line, whole(least or LOWEST_PRIORITY), "+inf"))
end

function tickets.count_older(line, lane, since)
  local key = of_lane(line, lane)
  return (call("ZCOUNT", key, "-inf", "(" .. exact(since)))
end

-- A job with a ticket is at the front of its lane, give or take others that have one.
local function is_queued(key, text)
  local found = call_if_right_type("LPOS", key, text, "RANK", "-1", "MAXLEN", whole(DEEPEST))
  local length = call_if_right_type("LLEN", key) or 0
  base.budget = base.budget - (found and length - found or math.min(length, DEEPEST)) / 200
  return found or length > DEEPEST and select(2, tickets.standing(call("LINDEX", key, whole(-DEEPEST))))
end

-- Something else may have taken a job from its queue. Returns whether it dropped any ticket.
function tickets.drop_lost(line, queue)
  local rank, has_dropped = 0, false
  while rank < MOST_CHECKED and base.budget > 0 do
    local text = call("ZRANGE", $TICKETS .. line, whole(rank), whole(rank))[1]
    if not text then
      break
    end
    local lane = (payloads.header(text) or {}).lane
    base.spend(text)
    if is_queued(base.queue_key(queue, lane), text) then
      rank = rank + 1
    else
      take_back(line, lane, text)
      has_dropped = true
    end
  end
  return has_dropped
end

return tickets
