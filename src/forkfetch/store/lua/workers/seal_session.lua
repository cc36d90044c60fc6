-- Shut a session's fence, which voids any fetch still on its way, and read what it holds.
-- ARGV     identity, session, then its working lists
-- Returns  the number of the last fetch that Redis served it (or nil), then each list's jobs, newest first
local identity, session = ARGV[1], ARGV[2]
redis.call("SREM", $FENCE .. identity, session)
local reply = { redis.call("HGET", $SESSIONS .. identity, session) }
for at = 3, #ARGV do
  reply[at - 1] = redis.call("LRANGE", ARGV[at], 0, -1)
end
return reply
