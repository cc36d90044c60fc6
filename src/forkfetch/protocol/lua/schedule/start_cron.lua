-- Start a cron's record at the present moment, unless it has one.
-- request  cron, its field; is_exact, if its ticks need not be whole seconds
-- Returns  the last tick claimed, or when the record began
-- uses: base
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
local value = request.is_exact and exact(now()) or whole(math.floor(now()))
if call("HSETNX", $CRON, request.cron, value) == 1 then
  call_if_right_type("HSET", $CRON_BEGAN, request.cron, value)
end
return (call("HGET", $CRON, request.cron))
