-- Write the record of an operator's change. A full Redis allows this, since deleting jobs is how to make room.
-- request  id, seconds; message, state and owner, which is refused if the change has another; claims, to begin it
-- ARGV[2]  the jobs that a question has counted
-- Returns  with `claims`, nil if it had begun, else a list of those jobs, which are then forgotten
-- uses: base
local request = cjson.decode(ARGV[1])
local key, chosen = $CHANGE .. request.id, false
allow_writes_when_full()
local owner = request.owner and call("HGET", key, "owner")
if owner and (request.claims or owner ~= request.owner) then
  return false
end
if request.claims then
  chosen = call("HGET", key, "chosen")
  call("HDEL", key, "chosen")
end
if ARGV[2] then
  call("HSET", key, "chosen", ARGV[2])
else
  call("HSET", key, "state", request.state, "message", request.message, "owner", request.owner, "at", exact(now()))
end
call("EXPIRE", key, whole(request.seconds))
return { chosen }
