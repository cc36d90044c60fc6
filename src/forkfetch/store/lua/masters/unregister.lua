-- Remove every trace of a master whose lists are empty.
-- request  identity; only_if_silent, when another master is doing this and must leave it alone should it beat again
-- Returns  1, or 0 if it stays
-- uses: limits
local request = cjson.decode(ARGV[1])
local identity, heartbeat = request.identity, $HEARTBEAT .. request.identity
allow_writes_when_full()
if request.only_if_silent and redis.call("EXISTS", heartbeat) == 1 then
  return 0
end
local lists = redis.call("HKEYS", $LISTS .. identity)
for _, list in ipairs(lists) do
  if redis.call("EXISTS", list) == 1 then
    return 0
  end
end
for _, list in ipairs(lists) do
  release_permits(list)
end
redis.call("DEL", $LISTS .. identity, $FENCE .. identity, $SESSIONS .. identity, heartbeat)
redis.call("DEL", heartbeat .. $WORK_SUFFIX, heartbeat .. $OLD_WORK_SUFFIX, heartbeat .. $SIGNALS_SUFFIX)
redis.call("SREM", $PROCESSES, identity)
redis.call("HDEL", $MISSING, identity)
redis.call("HDEL", $REGISTRY, identity)
for _, lease in ipairs({ $PEERS_LEASE, $REAPER_LEASE }) do
  if redis.call("GET", lease) == identity then
    redis.call("DEL", lease)
  end
end
return 1
