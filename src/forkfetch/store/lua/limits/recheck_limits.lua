-- Have every waiter of these limits judged anew.
-- ARGV[2..]  the limits' ids
-- uses: base
allow_writes_when_full()
for at = 2, #ARGV do
  local id = ARGV[at]
  if call("EXISTS", $WAITING .. id) == 1 then
    call("HSET", $LIMIT .. id, "recheck_after", "-inf")
    call("ZADD", $LIMITS, exact(now()), id)
  end
end
