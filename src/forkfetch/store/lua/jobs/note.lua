-- Add a note to a job's status record, with which it then expires.
-- ARGV[1]    the jid
-- ARGV[2]    the note
-- ARGV[3]    how many seconds it lasts if the job is never enqueued
-- Returns    the whole record
-- uses: base
local key = $STATUS .. ARGV[1]
local tracked = redis.call("HEXISTS", key, "status") == 1
if tracked then
  allow_writes_when_full()
end
redis.call("HSET", key, "note " .. redis.call("HINCRBY", key, "notes", 1), ARGV[2])
if not tracked then
  redis.call("PEXPIRE", key, milliseconds(ARGV[3]))
end
return redis.call("HGETALL", key)
