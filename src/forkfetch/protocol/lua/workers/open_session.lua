-- Register a worker's working lists and let it fetch onto them.
-- request    identity, session, lists; last, the number of the worker's last exchange
-- Returns    1, or 0 if the master is not registered and beating
-- Invariant  no job lands on a list that recovery would not find
-- uses: sessions
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
return open_session(request, request.last) and 1 or 0
