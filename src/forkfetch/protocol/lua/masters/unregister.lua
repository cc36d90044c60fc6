-- Remove every trace of a master whose lists are empty.
-- request  identity; only_if_silent, when another master is doing this and must leave it alone should it beat again
-- Returns  1, or 0 if it stays; then the problems
-- uses: limits
local request = cjson.decode(ARGV[1])
local identity, heartbeat = request.identity, $HEARTBEAT .. request.identity
allow_writes_when_full()
if request.only_if_silent and call("EXISTS", heartbeat) == 1 then
  return { 0, problems }
end
local lists = call("HKEYS", $LISTS .. identity)
for _, list in ipairs(lists) do
  if call("EXISTS", list) == 1 then
    return { 0, problems }
  end
end
for _, list in ipairs(lists) do
  release_permits(list)
end
call("DEL", $LISTS .. identity, $FENCE .. identity, $SESSIONS .. identity, heartbeat)
call("DEL", heartbeat .. $WORK_SUFFIX, heartbeat .. $OLD_WORK_SUFFIX, heartbeat .. $SIGNALS_SUFFIX)
call_if_right_type("SREM", $PROCESSES, identity)
call("HDEL", $MISSING, identity)
call("HDEL", $REGISTRY, identity)
for _, lease in ipairs({ $PEERS_LEASE, $REAPER_LEASE, $HISTORY_LEASE }) do
  if call("GET", lease) == identity then
    call("DEL", lease)
  end
end
return { 1, problems }
