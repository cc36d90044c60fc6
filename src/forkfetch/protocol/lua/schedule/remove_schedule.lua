-- Remove a schedule.
-- request  name
-- Returns  1, or 0 if there was none
-- uses: base
local name = cjson.decode(ARGV[1]).name
call("DEL", $SCHEDULE_RECORD .. name)
return (call("ZREM", $SCHEDULES, name))
