-- Store a schedule, in place of any of that name. A full Redis refuses this.
-- request  name, version, expression, tz; first_in, the seconds until its first tick; needs_format
-- ARGV[2]  its job
-- uses: format
local request = cjson.decode(ARGV[1])
local key = $SCHEDULE_RECORD .. request.name
local identity = request.needs_format and raise_format()
if identity then
  return refusal_for(identity)
end
local expression, tz = unpack(call("HMGET", key, "expression", "tz"))
-- One whose timing is the same keeps its next tick, so that setting it at every start does not put it off for ever.
if expression ~= request.expression or tz ~= request.tz then
  call("ZADD", $SCHEDULES, exact(now() + request.first_in), request.name)
  call("HSET", key, "expression", request.expression, "tz", request.tz, "last", exact(now()), "began", exact(now()))
end
call("HSET", key, "version", request.version, "job", ARGV[2])
call("ZADD", $SCHEDULES, "NX", exact(now()), request.name)
return 1
