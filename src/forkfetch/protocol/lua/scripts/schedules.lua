-- Setting, removing and putting off schedules. schedules.py says how those in code differ from those set at run time.
local base = require("base")
local call, exact, now = base.call, base.exact, base.now

-- Whether a schedule is retired, and the last of the masters that went on firing it has stopped.
local function has_lapsed(key)
  local retired, kept_by = unpack(call("HMGET", key, "retired", "kept_by"))
  for identity in string.gmatch(kept_by or "", '"([^"]+)"') do
    if call("EXISTS", $HEARTBEAT .. identity) == 1 then
      return false
    end
  end
  return retired
end

-- Store a schedule, in place of any with that id.
-- request    id, version, expression, tz; for a run-time schedule first_in, the seconds until its first tick
-- ARGV[2..]  its job; for a schedule in code, the names of some other jobs of its app
-- Invariant  a schedule whose timing is the same keeps its next tick, so it is safe to set at every start;
--            one that comes back into the code starts anew
function scripts.set(request)
  local key, is_in_code = $SCHEDULE_RECORD .. request.id, not request.first_in
  if is_in_code then
    base.allow_writes_when_full()
  else
    local room = require("room")
    room.use_allowance(room.FOR_NEW_JOBS)
  end
  call("SETNX", $FORMAT, $FORMAT_NUMBER) -- Schedules with no format would be taken for an earlier release's.
  local expression, tz, began, last = unpack(call("HMGET", key, "expression", "tz", "began", "last"))
  local goes_on = expression == request.expression and tz == request.tz and tonumber(began) and tonumber(last)
    and not has_lapsed(key)
  if is_in_code then
    call("ZADD", $SCHEDULES, "+inf", request.id)
    call("HSET", key, "other_jobs", ARGV[3])
  elseif goes_on then
    call("ZADD", $SCHEDULES, "NX", exact(now()), request.id)
  else
    call("ZADD", $SCHEDULES, exact(now() + request.first_in), request.id)
  end
  if not goes_on then
    call("HSET", key, "expression", request.expression, "tz", request.tz, "last", exact(now()), "began", exact(now()))
  end
  call("HSET", key, "version", request.version, "job", ARGV[2])
  call("HDEL", key, "retired", "kept_by")
  return 1
end

-- Note that a schedule has left the code, even on a full Redis.
-- request  id; identity, of the master that lacks it
-- ARGV[2]  the masters that still declare it
function scripts.retire(request)
  base.allow_writes_when_full()
  call("HSET", $SCHEDULE_RECORD .. request.id, "retired", request.identity, "kept_by", ARGV[2])
end

-- Remove a schedule.
-- request  id
-- Returns  1, or 0 if there was none
function scripts.remove(request)
  call("DEL", $SCHEDULE_RECORD .. request.id)
  return (call("ZREM", $SCHEDULES, request.id))
end

-- Say when to look at run-time schedules next. An id with no record is dropped.
-- request  looks, each with an id; at, the time; and the version that was read, so that a newer schedule is left alone
function scripts.put_off(request)
  base.allow_writes_when_full()
  for _, look in ipairs(request.looks) do
    local key = $SCHEDULE_RECORD .. look.id
    if call("EXISTS", key) == 0 then
      call("ZREM", $SCHEDULES, look.id)
    elseif not look.version or call("HGET", key, "version") == look.version then
      call("ZADD", $SCHEDULES, "XX", exact(look.at), look.id)
    end
  end
  return 1
end
