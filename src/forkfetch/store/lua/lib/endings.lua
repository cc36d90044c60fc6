-- uses: index locks notices status
-- An ending can end a batch, whose callback can replace another job. So batches.lua, included last, fills these in.
local end_member, expire_batch

local function end_record(ending, value)
  local key = $STATUS .. ending.jid
  local ttl, batch, position, callback_of = unpack(call("HMGET", key, "ttl", "batch", "position", "callback_of"))
  if batch then
    end_member(batch, position, ending, value)
  end
  if callback_of then
    expire_batch(callback_of)
  end
  if ttl == "0" then
    call_on_sound_key("DEL", key)
  elseif ttl then
    local ended, lifetime = $ENDED .. ending.jid, milliseconds(ttl)
    call_on_sound_key("HSET", key, "status", ending.status, "value", value)
    call_on_sound_key("PEXPIRE", key, lifetime)
    call("RPUSH", ended, "1") -- This wakes whoever waits for the result.
    call_on_sound_key("PEXPIRE", ended, lifetime)
  end
end

-- Every way in which a job ends comes through here, in the step that takes it from its place.
-- `ending` is an Instructions of moves.py. It has no status if the job succeeded and is not tracked.
-- `value` is its result, or why it has none. `text` is absent for a job that never got in, of which nobody hears.
local function end_job(ending, value, text)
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
  if text then
    notify(ending, ending.status or "succeeded", text)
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

-- For a caller that does not know the job's lock. That is found from its text, which may be too large to decode.
local function end_by_text(ending, value, text, shown)
  each_digest(text, function(digest)
    local lock = call_if_right_type("HMGET", $LOCK .. digest, "jid", "type")
    if lock and lock[1] == ending.jid and lock[2] ~= "until_expired" then
      ending.unlock = digest
    end
  end)
  end_job(ending, value, shown or text)
end
-- uses: batches
