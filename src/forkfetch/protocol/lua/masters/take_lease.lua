-- Take or renew the right to do what one master does for all. It lapses by itself, and is void once its holder is unregistered.
-- request  key; identity; seconds, of the lease
-- Returns  the time if it is ours, else nil
-- uses: base
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
local holder = call("GET", request.key)
if holder and holder ~= request.identity and call("HEXISTS", $REGISTRY, holder) == 1 then
  return false
end
call("SET", request.key, request.identity, "PX", milliseconds(request.seconds))
return exact(now())
