-- Free locks whose jobs a pass did not find, unless they were stamped after it began.
-- request    began, when the pass did
-- ARGV[2..]  the digests
-- Returns    the jid and job name of each lock freed
-- uses: locks
local request = cjson.decode(ARGV[1])
local freed = {}
for at = 2, #ARGV do
  local stamped = call("ZSCORE", $LOCKS, ARGV[at])
  if stamped and tonumber(stamped) < request.began then
    freed[#freed + 1] = reap_lock(ARGV[at])
  end
end
return freed
