-- A queue has a list for each lane that holds jobs, and a limit's line has a sorted set for each lane of waiters.
-- The lanes of either are in a sorted set, in the order of their turns. Each priority has a band of scores there,
-- whose first half is for the lanes that have been given a turn back.
-- While a queue has lanes, it also has an entry in the lanes' counts, and a stream on which idle masters wait.
local base = require("base")
local call, call_if_right_type, whole = base.call, base.call_if_right_type, base.whole
local lanes = {}

local HALF, BAND = 2 ^ 44, 2 ^ 45
local SIZE_STEP = 16 -- The large lanes are ranked to within this, since ranking at every job would slow each fetch.

function lanes.priority(lane)
  return tonumber(string.match(lane or $PLAIN_LANE, "^-?%d+"))
end

local function last_score(turns, half)
  local last = call("ZREVRANGEBYSCORE", turns, whole(half + HALF - 1), whole(half), "WITHSCORES", "LIMIT", "0", "1")
  return tonumber(last[2] or half)
end

-- A lane that is there already only ever moves forward.
function lanes.join_turns(turns, lane, goes_first)
  local band = (100 - lanes.priority(lane)) * BAND
  call("ZADD", turns, "LT", whole(last_score(turns, band + (goes_first and 0 or HALF)) + 1), lane)
end

-- Whoever adds a job with no lane knows nothing of turns, so the plain lane joins when a turn is about to be taken.
function lanes.join_plain_lane(turns)
  if not call("ZSCORE", turns, $PLAIN_LANE) then
    lanes.join_turns(turns, $PLAIN_LANE)
  end
end

-- The plain lane does not stay by itself. Returns whether no lane is left.
function lanes.leave_turns(turns, emptied)
  if emptied[1] then
    call("ZREM", turns, unpack(emptied))
  end
  local left = call("ZCARD", turns)
  return left == 0 or left == 1 and call("ZREM", turns, $PLAIN_LANE) == 1
end

-- Give out up to `most` turns, at most 1,000. `take(lane)` says whether that lane has more, or nil to stop and leave
-- the lane its turn. Taking an empty lane out of the set is left to the caller.
function lanes.take_turns(turns, most, take)
  local from = "-inf"
  while most > 0 do
    local first = call("ZRANGEBYSCORE", turns, from, "+inf", "WITHSCORES", "LIMIT", "0", "1")[2]
    if not first then
      return
    end
    local band = first - first % BAND
    from = whole(band + BAND)
    local round = call("ZRANGEBYSCORE", turns, whole(band), "(" .. from, "LIMIT", "0", whole(most))
    local count, at = #round, 1
    while most > 0 and round[at] do
      local has_more = take(round[at])
      if has_more == nil then
        most = 0
        break
      elseif has_more then
        round[#round + 1] = round[at]
      end
      at, most = at + 1, most - 1
    end
    local scores, score = {}, last_score(turns, band + HALF)
    for position = math.max(at, count + 1), #round do -- The lanes that had a turn and have more, in their new order.
      score = score + 1
      scores[#scores + 1], scores[#scores + 2] = score, round[position] -- As a score, any spelling of it will do.
    end
    if scores[1] then
      call("ZADD", turns, "XX", unpack(scores))
    end
  end
end

-- `field` is a lane or, for its jobs that wait on limits, the lane after a prefix.
local function rank(queue, field, size, change)
  local before = size - change
  if size - size % SIZE_STEP ~= before - before % SIZE_STEP then
    if size >= SIZE_STEP then
      call("ZADD", $LARGE_LANES .. queue, whole(size), field)
    else
      call("ZREM", $LARGE_LANES .. queue, field)
    end
  end
end

-- Call this before the jobs are pushed, so that a step that fails strands none.
function lanes.enter(place, count, goes_first)
  local queue, lane, length = place.queue, place.lane, call_if_right_type("LLEN", place.key)
  if length then
    if length == 0 and call("EXISTS", $HAS_LANES .. queue) == 0 then
      call("XADD", $HAS_LANES .. queue, "*", "lane", "")
    end
    if length == 0 or goes_first then
      lanes.join_turns($TURNS .. queue, lane, goes_first)
    end
    call("HINCRBY", $LANE_COUNTS, queue, whole(count))
    rank(queue, lane, length + count, count)
  end
end

-- `count` jobs have been taken from a queue's lanes, which has left the lanes in `emptied` with none.
local function count_taken(queue, count, emptied)
  if emptied[1] and lanes.leave_turns($TURNS .. queue, emptied) then
    call("HDEL", $LANE_COUNTS, queue)
    call("DEL", $HAS_LANES .. queue)
  else
    call("HINCRBY", $LANE_COUNTS, queue, whole(-count))
  end
end

-- Call this after the jobs have been removed.
function lanes.leave(place, count)
  local size = call("LLEN", place.key)
  rank(place.queue, place.lane, size, -count)
  count_taken(place.queue, count, { size == 0 and place.lane or nil })
end

function lanes.count_waiters(place, change)
  local size = call("HINCRBY", $LANE_WAITERS .. place.queue, place.lane, whole(change))
  if size <= 0 then
    call("HDEL", $LANE_WAITERS .. place.queue, place.lane)
  end
  rank(place.queue, $WAITING_FIELD .. place.lane, size, change)
  if change < 0 and call("EXISTS", place.key) == 0 then
    lanes.leave_turns($WAITING_TURNS .. base.line(place.limit, place.queue), { place.lane })
  end
end

-- Fetch up to `most` jobs from a queue's lanes in turn. `take_from(key, most)` returns how many jobs it took from that
-- list, and whether the fetch may go on.
function lanes.fetch(queue, most, take_from)
  local turns, plain, taken, emptied, goes_on = $TURNS .. queue, $QUEUE .. queue, 0, {}, true
  if (call_if_right_type("LLEN", plain) or 0) > 0 then
    lanes.join_plain_lane(turns)
  end
  lanes.take_turns(turns, most, function(lane)
    local key, count = lane == $PLAIN_LANE and plain or $LANE .. lane .. ":" .. queue, 0
    if goes_on then
      count, goes_on = take_from(key, 1)
    end
    if count == 0 and not goes_on then
      return nil
    end
    local size = count > 0 and redis.call("LLEN", key) or 0
    if key ~= plain then
      taken = taken + count
      rank(queue, lane, size, count > 0 and -1 or -SIZE_STEP) -- With no job, something else has emptied the lane.
    end
    if size == 0 then
      emptied[#emptied + 1] = lane
    end
    return size > 0
  end)
  if taken == 0 and call("EXISTS", turns) == 0 then -- Something else has deleted the turns.
    emptied[1] = $PLAIN_LANE
  end
  count_taken(queue, taken, emptied)
end

return lanes
