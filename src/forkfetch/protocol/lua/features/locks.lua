-- Unique locks. A lock is a label for operators, a newline and the jid that holds it.
local base = require("base")
local call, call_if_right_type = base.call, base.call_if_right_type
local locks = {}

local NEVER_LAPSES = 1e10 -- Added to the time, it lists the locks that have no ttl last, and oldest first.

local function jid_in(lock)
  return lock and string.match(lock, "\n(.*)")
end

function locks.owner(digest)
  return jid_in(call("GET", $LOCK .. digest))
end

-- `claim` is a Claim of locks.py. Its ttl counts from `since`, so a lock that is taken again ends when it first would.
function locks.take(claim, jid)
  local digest, now = claim.lock.unique_digest, base.now()
  local ttl = claim.lock.ttl and claim.lock.ttl - math.max(now - (claim.since or now), 0)
  if not ttl then
    call("SET", $LOCK .. digest, claim.label .. "\n" .. jid)
  elseif ttl > 0 then
    call("SET", $LOCK .. digest, claim.label .. "\n" .. jid, "PX", base.milliseconds(ttl))
  else
    return
  end
  call_if_right_type("ZADD", $LOCKS, base.exact(now + (ttl or NEVER_LAPSES)), digest)
end

-- Returns whether that jid held it.
function locks.free(digest, jid)
  if jid_in(call_if_right_type("GET", $LOCK .. digest)) ~= jid then
    return false
  end
  call_if_right_type("ZREM", $LOCKS, digest)
  call("DEL", $LOCK .. digest)
  return true
end

return locks
