-- Have every waiter of these limits judged anew.
-- ARGV  the limits' ids
-- uses: base
allow_writes_when_full()
for _, id in ipairs(ARGV) do
  if redis.call("EXISTS", $WAITING .. id) == 1 then
    redis.call("HSET", $LIMIT .. id, "recheck_after", "-inf")
    redis.call("ZADD", $LIMITS, now(), id)
  end
end
