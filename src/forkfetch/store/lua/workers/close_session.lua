-- Unregister a sealed session's lists, and free their permits.
-- ARGV     identity, session, then its working lists
-- Returns  1, or 0 if a list still holds a job
-- uses: limits
local identity, session = ARGV[1], ARGV[2]
redis.call("SREM", $FENCE .. identity, session)
for at = 3, #ARGV do
  if redis.call("EXISTS", ARGV[at]) == 1 then
    return 0
  end
end
for at = 3, #ARGV do
  release_permits(ARGV[at])
  redis.call("HDEL", $LISTS .. identity, ARGV[at])
end
redis.call("HDEL", $SESSIONS .. identity, session)
return 1
