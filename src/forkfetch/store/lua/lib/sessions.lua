-- uses: base
-- A session's record is the number of its last exchange, that of the last one to fetch, and the last reply.
local function last_fetch_of(identity, session)
  return string.match(call("HGET", $SESSIONS .. identity, session) or "", "^%d+ (%d+)")
end

-- A guard is a Guard of moves.py.
local function allows(guard)
  if guard.silent and call("EXISTS", $HEARTBEAT .. guard.silent) == 1 then
    return false
  end
  return not guard.session or last_fetch_of(guard.identity, guard.session) == guard.fetch_number
end
