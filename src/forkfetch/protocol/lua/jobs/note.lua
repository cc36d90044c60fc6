-- Add a note to a job's status record, with which it then expires.
-- request  jid; ttl, how many seconds it lasts if the job is never enqueued
-- ARGV[2]  the note
-- Returns  the whole record
-- uses: base
local request = cjson.decode(ARGV[1])
local key = $STATUS .. request.jid
local tracked = call("HEXISTS", key, "status") == 1
if tracked then
  allow_writes_when_full()
end
call("HSET", key, "note " .. whole(call("HINCRBY", key, "notes", "1")), ARGV[2])
if not tracked then
  call("HSET", key, "value", "") -- By this, the job's enqueue sees that the record has a TTL to remove.
  call("PEXPIRE", key, milliseconds(request.ttl))
end
return (call("HGETALL", key))
