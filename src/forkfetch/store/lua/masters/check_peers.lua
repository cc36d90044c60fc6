-- Look at every other master's heartbeat, and mark those whose key is gone.
-- ARGV     our identity, the lease in ms, "1" to look even if another master holds the lease
-- Returns  for each: identity, registry entry, ms that its key has left (negative if gone), its mark's age
-- uses: base
allow_writes_when_full()
if not redis.call("SET", $PEERS_LEASE, ARGV[1], "NX", "PX", ARGV[2]) and ARGV[3] ~= "1" then
  return {}
end
local registry, others = redis.call("HGETALL", $REGISTRY), {}
for at = 1, #registry, 2 do
  local identity = registry[at]
  if identity ~= ARGV[1] then
    local left, age = redis.call("PTTL", identity), 0
    if left == -2 then
      redis.call("HSETNX", $MISSING, identity, as_text(now()))
      age = now() - redis.call("HGET", $MISSING, identity)
    end
    others[#others + 1] = { identity, registry[at + 1], left, as_text(age) }
  end
end
return others
