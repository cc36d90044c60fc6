-- Say when to look at a schedule next, unless it has been replaced since it was read. One with no record is dropped.
-- request  name, version, until
-- uses: base
local request = cjson.decode(ARGV[1])
local key = $SCHEDULE_RECORD .. request.name
allow_writes_when_full()
if call("EXISTS", key) == 0 then
  call("ZREM", $SCHEDULES, request.name)
elseif not request.version or call("HGET", key, "version") == request.version then
  call("ZADD", $SCHEDULES, "XX", exact(request["until"]), request.name)
end
return 1
