-- Store a running job's checkpoint, even on a full Redis.
-- request  jid; list, its working list; number, which is larger than any before it from that list
-- ARGV[2]  the job's text
-- ARGV[3]  the value
-- Returns  1, or 0 if the job is no longer on that list, and so may have another run by now
-- uses: base
local request = cjson.decode(ARGV[1])
local key = $CHECKPOINT .. request.jid
if not call("LPOS", request.list, ARGV[2]) then
  return 0
end
allow_writes_when_full()
local list, number = unpack(call("HMGET", key, "list", "number"))
if list ~= request.list or number + 0 < request.number then -- Else it is a repeat, or late.
  call("ZADD", $CHECKPOINTS, exact(now()), request.jid)
  call("HSET", key, "list", request.list, "number", whole(request.number), "value", ARGV[3])
end
return 1
