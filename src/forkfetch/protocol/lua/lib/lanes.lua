-- uses: turns
-- A queue has a list for each lane that holds jobs. While it has any, it has an entry in the lanes' counts, and a
-- stream on which idle masters wait.
local SIZE_STEP = 16 -- The large lanes are ranked to within this, since ranking at every job would slow each fetch.

-- `field` is a lane or, for its jobs that wait on limits, that after a prefix.
local function rank_lane(queue, field, size, change)
  local before = size - change
  if size - size % SIZE_STEP ~= before - before % SIZE_STEP then
    if size >= SIZE_STEP then
      call("ZADD", $LARGE_LANES .. queue, whole(size), field)
    else
      call("ZREM", $LARGE_LANES .. queue, field)
    end
  end
end

-- Before the jobs are pushed, so that a step that fails strands none.
local function enter_lane(place, count, goes_first)
  local queue, lane, length = place.queue, place.lane, call_if_right_type("LLEN", place.key)
  if length then
    if length == 0 and call("EXISTS", $HAS_LANES .. queue) == 0 then
      call("XADD", $HAS_LANES .. queue, "*", "lane", "")
    end
    if length == 0 or goes_first then
      join_turns($TURNS .. queue, lane, goes_first)
    end
    call("HINCRBY", $LANE_COUNTS, queue, whole(count))
    rank_lane(queue, lane, length + count, count)
  end
end

-- After `count` jobs have been taken from a queue's lanes, which has left those in `emptied` with none.
local function count_taken(queue, count, emptied)
  if emptied[1] and leave_turns($TURNS .. queue, emptied) then
    call("HDEL", $LANE_COUNTS, queue)
    call("DEL", $HAS_LANES .. queue)
  else
    call("HINCRBY", $LANE_COUNTS, queue, whole(-count))
  end
end

local function left_lane(place, count)
  local size = call("LLEN", place.key)
  rank_lane(place.queue, place.lane, size, -count)
  count_taken(place.queue, count, { size == 0 and place.lane or nil })
end

local function count_lane_waiters(queue, lane, change)
  local size = call("HINCRBY", $LANE_WAITERS .. queue, lane, whole(change))
  if size <= 0 then
    call("HDEL", $LANE_WAITERS .. queue, lane)
  end
  rank_lane(queue, $WAITING_FIELD .. lane, size, change)
end

local function left_waiting_lane(place)
  count_lane_waiters(place.queue, place.lane, -1)
  if call("EXISTS", place.key) == 0 then
    leave_turns($WAITING_TURNS .. place.limit, { place.lane })
  end
end
