-- Take or renew the right to reap. It lapses by itself, and is void once its holder is unregistered.
-- request  identity; seconds, of the lease
-- Returns  the time if it is ours, else nil
-- uses: base
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
local holder = call("GET", $REAPER_LEASE)
if holder and holder ~= request.identity and call("HEXISTS", $REGISTRY, holder) == 1 then
  return false
end
call("SET", $REAPER_LEASE, request.identity, "PX", milliseconds(request.seconds))
return exact(now())
