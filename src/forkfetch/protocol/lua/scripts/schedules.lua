-- Setting, removing and putting off schedules.
local base = require("base")
local call, call_if_right_type, exact, whole, now = base.call, base.call_if_right_type, base.exact, base.whole, base.now

-- Store a schedule, in place of any of that name. A full Redis refuses this.
-- request  name, version, expression, tz; first_in, the seconds until its first tick
-- ARGV[2]  its job
function scripts.set(request)
  local key = $SCHEDULE_RECORD .. request.name
  local expression, tz = unpack(call("HMGET", key, "expression", "tz"))
  -- One whose timing is the same keeps its next tick, so that setting it at every start does not put it off for ever.
  if expression ~= request.expression or tz ~= request.tz then
    call("ZADD", $SCHEDULES, exact(now() + request.first_in), request.name)
    call("HSET", key, "expression", request.expression, "tz", request.tz, "last", exact(now()), "began", exact(now()))
  end
  call("HSET", key, "version", request.version, "job", ARGV[2])
  call("ZADD", $SCHEDULES, "NX", exact(now()), request.name)
  return 1
end

-- Remove a schedule.
-- request  name
-- Returns  1, or 0 if there was none
function scripts.remove(request)
  local name = request.name
  call("DEL", $SCHEDULE_RECORD .. name)
  return (call("ZREM", $SCHEDULES, name))
end

-- Say when to look at a schedule next, unless it has been replaced since it was read. One with no record is dropped.
-- request  name, version, until
function scripts.put_off(request)
  local key = $SCHEDULE_RECORD .. request.name
  base.allow_writes_when_full()
  if call("EXISTS", key) == 0 then
    call("ZREM", $SCHEDULES, request.name)
  elseif not request.version or call("HGET", key, "version") == request.version then
    call("ZADD", $SCHEDULES, "XX", exact(request["until"]), request.name)
  end
  return 1
end

-- Start a cron's record at the present moment, unless it has one.
-- request  cron, its field; is_exact, if its ticks need not be whole seconds
-- Returns  the last tick claimed, or when the record began
function scripts.start_cron(request)
  base.allow_writes_when_full()
  local value = request.is_exact and exact(now()) or whole(math.floor(now()))
  if call("HSETNX", $CRON, request.cron, value) == 1 then
    call_if_right_type("HSET", $CRON_BEGAN, request.cron, value)
  end
  return (call("HGET", $CRON, request.cron))
end
