-- Say that a master is alive, restoring its registry entry if it was taken for dead.
-- ARGV     identity, registry entry, TTL in ms, format version, today's date,
--          jobs processed and failed so far, the same two as last confirmed, then the hash's fields and values
-- Returns  a signal that someone left for it (or nil), and its registered sessions
-- uses: base
local DAILY_TTL = 157680000

local identity, today = ARGV[1], ARGV[5]
redis.call("HDEL", $MISSING, identity) -- Being a removal, this also allows writes when Redis is full.
if redis.call("HSETNX", $REGISTRY, identity, ARGV[2]) == 1 then
  redis.call("SETNX", $FORMAT, ARGV[4])
end

-- Totals rather than increments, so that a beat that is repeated or late counts nothing twice.
local counted = redis.call("HMGET", identity, "processed", "failed")
for at, key in ipairs({ $PROCESSED, $FAILED }) do
  counted[at] = tonumber(counted[at] or ARGV[7 + at])
  local more = ARGV[5 + at] - counted[at]
  if more > 0 then
    redis.call("INCRBY", key, more)
    redis.call("INCRBY", key .. ":" .. today, more)
    redis.call("EXPIRE", key .. ":" .. today, DAILY_TTL)
    counted[at] = counted[at] + more
  end
end

redis.call("HSET", identity, "beat", as_text(now()), "processed", counted[1], "failed", counted[2], unpack(ARGV, 10))
redis.call("PEXPIRE", identity, ARGV[3])
redis.call("SADD", $PROCESSES, identity)
return { redis.call("RPOP", identity .. $SIGNALS_SUFFIX), redis.call("HKEYS", $SESSIONS .. identity) }
