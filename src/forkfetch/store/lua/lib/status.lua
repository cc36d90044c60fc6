-- uses: base
-- The status of a job that has not ended. Its record then has no TTL, and nothing wakes a wait for its result.
local function reopen(jid)
  if call_on_sound_key("PERSIST", $STATUS .. jid) == 1 then
    call("DEL", $ENDED .. jid)
  end
end

-- A ttl of 0 is for a job that keeps no result. While a job runs, its value is the name of its working list. A long one
-- goes on in `more`, since one longer value would have Redis keep the record in a form that takes far more memory.
local last_ttl, last_ttl_text -- Formatting is slow, and the jobs of a fetch mostly share one.
local function track(jid, name, ttl, status, list)
  if ttl ~= last_ttl then
    last_ttl, last_ttl_text = ttl, exact(ttl)
  end
  if list and #list >= $SHORT_VALUE then
    call("HSET", $STATUS .. jid, "more", string.sub(list, $SHORT_VALUE + 1))
    list = string.sub(list, 1, $SHORT_VALUE)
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
