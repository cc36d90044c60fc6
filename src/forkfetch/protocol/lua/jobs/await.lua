-- Ask for a job's ending to leave the token that a wait for its result blocks on.
-- request    jid
-- Returns    1, or 0 if there is no ending to wait for
-- uses: base
local key = $STATUS .. cjson.decode(ARGV[1]).jid
if call("PTTL", key) ~= -1 then -- Only the record of a job that has not ended lasts for good.
  return 0
end
allow_writes_when_full()
call("HDEL", key, "unawaited")
return 1
