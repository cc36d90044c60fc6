-- Look at the limits that are due: wake the waiters that fit, or send all of them back to be judged anew.
-- Returns  nothing; then the problems
-- uses: limits
local MOST_LIMITS = 20

-- Waiters that still do not fit come back with their old score, which is behind the cursor.
local function recheck(id, after)
  local key, entries = $WAITING .. id, {}
  local found = call("ZRANGEBYSCORE", key, "(" .. after, "+inf", "WITHSCORES", "LIMIT", "0", whole(MOST_WOKEN))
  for at = 1, #found, 2 do
    entries[#entries + 1] = found[at]
  end
  return_to_queues(id, entries, false)
  if #entries < MOST_WOKEN then
    call("HDEL", $LIMIT .. id, "recheck_after")
  else
    call("HSET", $LIMIT .. id, "recheck_after", exact(found[#found]))
  end
end

local function look_at(id)
  local after = call("HGET", $LIMIT .. id, "recheck_after")
  if after then
    recheck(id, after)
  end
  wake(id, MOST_WOKEN)
end

allow_writes_when_full()
for _, id in ipairs(call("ZRANGEBYSCORE", $LIMITS, "-inf", exact(now()), "LIMIT", "0", whole(MOST_LIMITS))) do
  if not try_or_report("wake the jobs that wait on " .. id, look_at, id) then
    call("ZADD", $LIMITS, exact(now() + BACKSTOP_SECONDS), id)
  end
end
return { false, problems }
