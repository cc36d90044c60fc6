-- Register a worker's working lists and let it fetch onto them.
-- ARGV       identity, session, the worker's last fetch number, then each list and its queue
-- Returns    1, or 0 if the master is not registered and beating
-- Invariant  no job lands on a list that recovery would not find
-- uses: base
local identity, session = ARGV[1], ARGV[2]
allow_writes_when_full()
if redis.call("HEXISTS", $REGISTRY, identity) == 0 or redis.call("EXISTS", identity) == 0 then
  return 0
end
for at = 4, #ARGV, 2 do
  redis.call("HSET", $LISTS .. identity, ARGV[at], ARGV[at + 1])
end
redis.call("HSET", $SESSIONS .. identity, session, ARGV[3])
redis.call("SADD", $FENCE .. identity, session)
return 1
