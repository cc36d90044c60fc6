-- Look at the limits that are due: wake the waiters that fit, or send all of them back to be judged anew.
-- uses: limits
local MOST_LIMITS = 20

-- Waiters that still do not fit come back with their old score, which is behind the cursor.
local function recheck(id, after)
  local found = redis.call("ZRANGEBYSCORE", $WAITING .. id, "(" .. after, "+inf", "WITHSCORES", "LIMIT", 0, MOST_WOKEN)
  local entries = {}
  for at = 1, #found, 2 do
    entries[#entries + 1] = found[at]
  end
  return_to_queues(id, entries, false)
  if #entries < MOST_WOKEN then
    redis.call("HDEL", $LIMIT .. id, "recheck_after")
  else
    redis.call("HSET", $LIMIT .. id, "recheck_after", found[#found])
  end
end

allow_writes_when_full()
for _, id in ipairs(redis.call("ZRANGEBYSCORE", $LIMITS, "-inf", now(), "LIMIT", 0, MOST_LIMITS)) do
  local after = redis.call("HGET", $LIMIT .. id, "recheck_after")
  if after then
    recheck(id, after)
  end
  wake(id, MOST_WOKEN)
end
