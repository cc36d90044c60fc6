-- uses: base
-- A session's record is the number of its last exchange, that of the last one to fetch, and the last reply.
local function last_fetch_of(identity, session)
  return string.match(call("HGET", $SESSIONS .. identity, session) or "", "^%d+ (%d+)")
end

-- False unless the master is registered and beating.
local function open_session(request, last_exchange)
  local identity = request.identity
  if call("HEXISTS", $REGISTRY, identity) == 0 or call("EXISTS", $HEARTBEAT .. identity) == 0 then
    return false
  end
  for _, list in ipairs(request.lists) do
    call("HSET", $LISTS .. identity, list.key, list.queue)
  end
  call("HSET", $SESSIONS .. identity, request.session, string.format("%d %d ", last_exchange, last_exchange))
  call("SADD", $FENCE .. identity, request.session)
  return true
end

-- A guard is a Guard of moves.py.
local function allows(guard)
  if guard.silent and call("EXISTS", $HEARTBEAT .. guard.silent) == 1 then
    return false
  end
  return not guard.session or last_fetch_of(guard.identity, guard.session) == guard.fetch_number
end
