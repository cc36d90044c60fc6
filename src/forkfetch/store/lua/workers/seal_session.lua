-- Shut a session's fence, which voids any exchange still on its way, and read what it holds.
-- request  identity, session, lists
-- Returns  the number of the last fetch that Redis served it (or nil), then each list's jobs, newest first
-- uses: sessions
local request = cjson.decode(ARGV[1])
redis.call("SREM", $FENCE .. request.identity, request.session)
local reply = { last_fetch_of(request.identity, request.session) or false }
for position, list in ipairs(request.lists) do
  reply[1 + position] = redis.call("LRANGE", list.key, 0, -1)
end
return reply
