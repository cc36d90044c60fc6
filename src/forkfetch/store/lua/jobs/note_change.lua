-- Write the record of an operator's change. A full Redis allows this, since deleting jobs is how to make room.
-- request  id, seconds; message and state; or claims, to begin the change unless it has begun
-- ARGV[2]  the jobs that a question has counted
-- Returns  with `claims`, nil if it had begun, else a list of those jobs, which are then forgotten
-- uses: base
local request = cjson.decode(ARGV[1])
local key, chosen = $CHANGE .. request.id, false
allow_writes_when_full()
if request.claims then
  if call("HEXISTS", key, "state") == 1 then
    return false
  end
  chosen = call("HGET", key, "chosen")
  call("HDEL", key, "chosen")
end
if ARGV[2] then
  call("HSET", key, "chosen", ARGV[2])
else
  call("HSET", key, "state", request.state, "message", request.message, "at", exact(now()))
end
call("EXPIRE", key, whole(request.seconds))
return { chosen }
