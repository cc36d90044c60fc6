-- Have every waiter of these limits judged anew.
-- ARGV[2..]  the limits' ids
-- uses: base
allow_writes_when_full()
for at = 2, #ARGV do
  local id = ARGV[at]
  if call("EXISTS", $WAITING .. id, $WAITING_TURNS .. id) > 0 then
    call("HSET", $LIMIT .. id, "recheck_after", "-inf")
    call("HDEL", $LIMIT .. id, "recheck_lanes")
    call("ZADD", $LIMITS, exact(now()), id)
  end
end
