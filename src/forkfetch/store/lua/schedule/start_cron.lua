-- Start a cron's record at the present moment, unless it has one.
-- request  cron, its field
-- Returns  the last tick claimed, or when the record began
-- uses: base
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
call("HSETNX", $CRON, request.cron, whole(now()))
return (call("HGET", $CRON, request.cron))
