-- Replace the list of a master's running jobs. It is only for watching: nothing is restored from it.
-- request    identity, ttl; workers, their names
-- ARGV[2..]  each worker's entry
-- uses: base
local request = cjson.decode(ARGV[1])
for _, suffix in ipairs({ $WORK_SUFFIX, $OLD_WORK_SUFFIX }) do
  local key = $HEARTBEAT .. request.identity .. suffix
  call("DEL", key)
  for position, worker in ipairs(request.workers) do
    call("HSET", key, worker, ARGV[1 + position])
  end
  call("PEXPIRE", key, milliseconds(request.ttl))
end
