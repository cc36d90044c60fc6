-- Register a worker's working lists and let it fetch onto them.
-- request    identity, session, lists; last, the number of the worker's last exchange
-- Returns    1, or 0 if the master is not registered and beating
-- Invariant  no job lands on a list that recovery would not find
-- uses: base
local request = cjson.decode(ARGV[1])
local identity = request.identity
allow_writes_when_full()
if call("HEXISTS", $REGISTRY, identity) == 0 or call("EXISTS", $HEARTBEAT .. identity) == 0 then
  return 0
end
for _, list in ipairs(request.lists) do
  call("HSET", $LISTS .. identity, list.key, list.queue)
end
call("HSET", $SESSIONS .. identity, request.session, string.format("%d %d ", request.last, request.last))
call("SADD", $FENCE .. identity, request.session)
return 1
