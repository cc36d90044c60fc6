-- Say that a master is alive, restoring its registry entry if it was taken for dead.
-- request  identity, ttl, format; today, a date; counts, of the jobs processed and failed so far;
--          confirmed, the same two as of the last beat; fields, for the heartbeat's hash
-- ARGV[2]  its registry entry
-- Returns  a signal that someone left for it (or nil), its registered sessions, and 1 if Redis had lost its entry or hash
-- uses: base
local request = cjson.decode(ARGV[1])
local DAILY_TTL = "157680000"

local identity, heartbeat = request.identity, $HEARTBEAT .. request.identity
call("HDEL", $MISSING, identity) -- Being a removal, this also allows writes when Redis is full.
local is_new = call("HSETNX", $REGISTRY, identity, ARGV[2])
if is_new == 1 then
  call("SETNX", $FORMAT, request.format)
end

-- Totals rather than increments, so that a beat that is repeated or late counts nothing twice.
local counted = call("HMGET", heartbeat, "processed", "failed")
is_new = counted[1] and is_new or 1
for at, key in ipairs({ $PROCESSED, $FAILED }) do
  counted[at] = tonumber(counted[at] or request.confirmed[at])
  local more = request.counts[at] - counted[at]
  if more > 0 then -- Whatever another program has stored under these names must not stop the beat.
    redis.pcall("INCRBY", key, whole(more))
    redis.pcall("INCRBY", key .. ":" .. request.today, whole(more))
    call("EXPIRE", key .. ":" .. request.today, DAILY_TTL)
    counted[at] = counted[at] + more
  end
end

local fields = { "beat", exact(now()), "processed", whole(counted[1]), "failed", whole(counted[2]) }
for name, value in pairs(request.fields) do
  table.insert(fields, name)
  table.insert(fields, value)
end
call("HSET", heartbeat, unpack(fields))
call("PEXPIRE", heartbeat, milliseconds(request.ttl))
call_if_right_type("SADD", $PROCESSES, identity)
return { call("RPOP", heartbeat .. $SIGNALS_SUFFIX), call("HKEYS", $SESSIONS .. identity), is_new }
