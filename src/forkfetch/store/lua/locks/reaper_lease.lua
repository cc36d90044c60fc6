-- Take or renew the right to reap. It lapses by itself, and is void once its holder is unregistered.
-- ARGV     identity, the lease in seconds
-- Returns  the time if it is ours, else nil
-- uses: base
allow_writes_when_full()
local holder = redis.call("GET", $REAPER_LEASE)
if holder and holder ~= ARGV[1] and redis.call("HEXISTS", $REGISTRY, holder) == 1 then
  return false
end
redis.call("SET", $REAPER_LEASE, ARGV[1], "PX", milliseconds(ARGV[2]))
return as_text(now())
