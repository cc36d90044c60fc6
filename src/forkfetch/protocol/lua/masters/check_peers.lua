-- Look at every other master's heartbeat, and mark those whose key is gone.
-- request  identity, ours; lease, in seconds; ignore_lease, to look even if another master holds it
-- Returns  for each: identity, registry entry, ms that its key has left (negative if gone), its mark's age
-- uses: base
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
local leased = call("SET", $PEERS_LEASE, request.identity, "NX", "PX", milliseconds(request.lease))
if not (leased or request.ignore_lease) then
  return {}
end
local registry, others = call("HGETALL", $REGISTRY), {}
for at = 1, #registry, 2 do
  local identity = registry[at]
  if identity ~= request.identity then
    local left, age = call("PTTL", $HEARTBEAT .. identity), 0
    if left == -2 then
      call("HSETNX", $MISSING, identity, exact(now()))
      age = now() - call("HGET", $MISSING, identity)
    end
    others[#others + 1] = { identity, registry[at + 1], left, exact(age) }
  end
end
return others
