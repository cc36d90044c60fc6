-- uses: base
-- The status of a job that has not ended. Its record then has no TTL, and nothing wakes a wait for its result.
local function reopen(jid)
  if call("PERSIST", $STATUS .. jid) == 1 then
    call("DEL", $ENDED .. jid)
  end
end

local function track(jid, name, ttl, status)
  call("HSET", $STATUS .. jid, "name", name, "ttl", exact(ttl), "status", status, "value", "")
  reopen(jid)
end

-- Does nothing for a job that is not tracked.
local function set_status(jid, status)
  if call("HEXISTS", $STATUS .. jid, "ttl") == 1 then
    call("HSET", $STATUS .. jid, "status", status, "value", "")
    reopen(jid)
  end
end
