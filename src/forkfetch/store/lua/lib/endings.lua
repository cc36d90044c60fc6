-- uses: locks
-- Every way in which a job ends comes through here, in the step that takes it from its place.
-- `ending` has its jid, the digest of the lock to free, and its last status; either may be absent.
-- `value` is its result, or why it has none.
local function end_job(ending, value)
  if ending.unlock then
    release_lock(ending.unlock, ending.jid)
  end
  local record = ending.status and $STATUS .. ending.jid
  local ttl = record and call("HGET", record, "ttl")
  if ttl then
    local ended, lifetime = $ENDED .. ending.jid, milliseconds(ttl)
    call_on_sound_key("HSET", record, "status", ending.status, "value", value)
    call_on_sound_key("PEXPIRE", record, lifetime)
    call("RPUSH", ended, "1") -- This wakes whoever waits for the result.
    call_on_sound_key("PEXPIRE", ended, lifetime)
  end
end
