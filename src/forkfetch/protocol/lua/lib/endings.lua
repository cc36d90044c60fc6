-- uses: locks places stamps status
-- Each run of a script pays for every function that it defines. So what few jobs need is defined when one does.
local end_job, notify, end_member, expire_batch, take_additions
local function load_workflows()
  if not end_member then
    -- uses: releasing
  end
end

local function end_record(ending, value)
  local key = $STATUS .. ending.jid
  local ttl, batch, position, callback_of, name, is_unawaited =
    unpack(call("HMGET", key, "ttl", "batch", "position", "callback_of", "name", "unawaited"))
  if batch or callback_of then
    load_workflows()
  end
  if batch then
    end_member(batch, position, ending, value, name)
  end
  if callback_of then
    expire_batch(callback_of)
  end
  if ttl == "0" then
    call_on_sound_key("DEL", key)
  elseif ttl then
    local lifetime = milliseconds(ttl)
    call_on_sound_key("HSET", key, "status", ending.status, "value", value)
    call_on_sound_key("PEXPIRE", key, lifetime)
    if not (batch or is_unawaited) then -- This wakes whoever waits for the result. A member's waiters poll.
      local ended = $ENDED .. ending.jid
      call("RPUSH", ended, "1")
      call_on_sound_key("PEXPIRE", ended, lifetime)
    end
  end
end

-- Every way in which a job ends comes through here, in the step that takes it from its place.
-- `ending` is an Instructions of moves.py. It has no status if the job succeeded and is not tracked.
-- `value` is its result, or why it has none. `text` is absent for a job that never got in, of which nobody hears.
function end_job(ending, value, text)
  local jid = ending.jid
  if not jid then
    return
  end
  if ending.unlock then
    release_lock(ending.unlock, jid)
  end
  if ending.status then
    end_record(ending, value)
  end
  local outcome = ending.status or "succeeded"
  local is_unheard = ending.heard == "unannounced" and outcome == "succeeded"
  if text and not is_unheard and (ending.heard or in_use($HEARD, "hash")) then
    load_workflows()
    notify(ending, outcome, text)
  end
  if in_use($CANCELLING, "hash") then
    call("HDEL", $CANCELLING, jid)
  end
  -- Last, so that the reaper finishes an ending that failed part way.
  if not ending.status then
    drop_checkpoint(jid)
  elseif ending.to ~= "dead" then
    forget_job(jid)
  end
end
