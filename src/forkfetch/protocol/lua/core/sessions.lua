-- A session's entry is the number of its last whole exchange, the number of its last fetch, and then the last reply.
local base = require("base")
local call = base.call
local sessions = {}

-- Both numbers, as text, or nil if there is no such session.
function sessions.numbers(identity, session)
  return string.match(call("HGET", $SESSIONS .. identity, session) or "", "^(%d+) (%d+)")
end

-- A guard is a Guard of moves.py.
function sessions.allows(guard)
  if guard.silent and call("EXISTS", $HEARTBEAT .. guard.silent) == 1 then
    return false
  end
  for _, expected in ipairs(guard.sessions or {}) do
    if (select(2, sessions.numbers(expected.identity, expected.serial)) or "") ~= expected.last_fetch then
      return false
    end
  end
  return true
end

-- A clean-up frees the permits in steps before this, so there are hardly ever any left.
function sessions.forget(identity, session)
  local name = identity .. ":" .. session
  for _, holder in ipairs(call("HKEYS", $HOLDERS .. name)) do
    require("limits").free(name, { holder })
  end
  call("HDEL", $SESSIONS .. identity, session)
end

return sessions
