-- uses: base
-- The status of a job that has not ended. Its record then has no TTL, and nothing wakes a wait for its result.
local function reopen(jid)
  if call_on_sound_key("PERSIST", $STATUS .. jid) == 1 then
    call("DEL", $ENDED .. jid)
  end
end

-- A ttl of 0 is for a job that keeps no result. While a job runs, its value is the name of its working list.
local last_ttl, last_ttl_text -- Formatting is slow, and the jobs of a fetch mostly share one.
local function track(jid, name, ttl, status, list)
  if ttl ~= last_ttl then
    last_ttl, last_ttl_text = ttl, exact(ttl)
  end
  call("HSET", $STATUS .. jid, "name", name, "ttl", last_ttl_text, "status", status, "value", list or "")
  reopen(jid)
end

-- Does nothing for a job that is not tracked.
local function set_status(jid, status)
  if call("HEXISTS", $STATUS .. jid, "ttl") == 1 then
    call("HSET", $STATUS .. jid, "status", status, "value", "")
    reopen(jid)
  end
end
