-- uses: base
-- The lanes of a queue, or of a limit's waiters, that hold jobs are in a sorted set, in the order of their turns.
-- Each priority has a band of scores. Its first half is for the lanes that have been given a turn back.
local HALF, BAND = 2 ^ 44, 2 ^ 45

local function band_of(lane)
  return (100 - string.match(lane, "^-?%d+")) * BAND
end

local function last_score(turns, half)
  local last = call("ZREVRANGEBYSCORE", turns, whole(half + HALF - 1), whole(half), "WITHSCORES", "LIMIT", "0", "1")
  return tonumber(last[2] or half)
end

-- A lane that is there already only ever moves forward.
local function join_turns(turns, lane, goes_first)
  call("ZADD", turns, "LT", whole(last_score(turns, band_of(lane) + (goes_first and 0 or HALF)) + 1), lane)
end

-- Whoever adds a job with no lane knows nothing of turns, so its lane joins when a turn is about to be taken.
local function join_plain_lane(turns)
  if not call("ZSCORE", turns, $PLAIN_LANE) then
    join_turns(turns, $PLAIN_LANE)
  end
end

-- Returns whether no lane is left.
local function leave_turns(turns, lanes)
  call("ZREM", turns, unpack(lanes))
  local left = call("ZCARD", turns)
  return left == 0 or left == 1 and call("ZREM", turns, $PLAIN_LANE) == 1
end

-- Give out up to `most` turns, at most 1,000. `take(lane)` says whether that lane has more, or nil to stop and leave it
-- its turn. Taking an empty lane out of the set is left to the caller.
local function take_turns(turns, most, take)
  local from = "-inf"
  while most > 0 do
    local first = call("ZRANGEBYSCORE", turns, from, "+inf", "WITHSCORES", "LIMIT", "0", "1")[2]
    if not first then
      return
    end
    local band = first - first % BAND
    from = whole(band + BAND)
    local lanes = call("ZRANGEBYSCORE", turns, whole(band), "(" .. from, "LIMIT", "0", whole(most))
    local count, at = #lanes, 1
    while most > 0 and lanes[at] do
      local has_more = take(lanes[at])
      if has_more == nil then
        most = 0
        break
      elseif has_more then
        lanes[#lanes + 1] = lanes[at]
      end
      at, most = at + 1, most - 1
    end
    local scores, score = {}, last_score(turns, band + HALF)
    for position = math.max(at, count + 1), #lanes do -- Those that have had a turn and have more, in their new order.
      score = score + 1
      scores[#scores + 1], scores[#scores + 2] = score, lanes[position] -- As a score, any spelling of it will do.
    end
    if scores[1] then
      call("ZADD", turns, "XX", unpack(scores))
    end
  end
end
