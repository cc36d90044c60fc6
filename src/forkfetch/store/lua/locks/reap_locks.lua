-- Free locks whose jobs a pass did not find, unless they were stamped after it began.
-- ARGV     when the pass began, then the digests
-- Returns  the jid and job name of each lock freed
-- uses: locks
local freed = {}
for at = 2, #ARGV do
  local stamped = redis.call("ZSCORE", $LOCKS, ARGV[at])
  if stamped and tonumber(stamped) < tonumber(ARGV[1]) then
    freed[#freed + 1] = reap_lock(ARGV[at])
  end
end
return freed
