-- uses: base
-- The status of a job that has not ended. Its record then has no TTL, and nothing wakes a wait for its result.
local function reopen(jid)
  if call_on_sound_key("PERSIST", $STATUS .. jid) == 1 then
    call("DEL", $ENDED .. jid)
  end
end

local last_ttl, last_ttl_text -- Formatting is slow, and the jobs of a fetch mostly share one.

-- A ttl of 0 is for a job that keeps no result. `...` are more fields and their values.
local function write_record(jid, name, ttl, status, value, ...)
  if ttl ~= last_ttl then
    last_ttl, last_ttl_text = ttl, exact(ttl)
  end
  return (call("HSET", $STATUS .. jid, "name", name, "ttl", last_ttl_text, "status", status, "value", value, ...))
end

local function track(jid, name, ttl, status, ...)
  if write_record(jid, name, ttl, status, "", ...) < 4 + select("#", ...) / 2 then -- Else it is new, with no TTL.
    reopen(jid)
  end
end

-- Does nothing for a job that is not tracked.
local function set_status(jid, status)
  if call("HEXISTS", $STATUS .. jid, "ttl") == 1 then
    call("HSET", $STATUS .. jid, "status", status, "value", "")
    reopen(jid)
  end
end
