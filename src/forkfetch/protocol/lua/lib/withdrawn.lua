-- uses: cancelled
-- The mark of this entry, if it is only the text that a cancelled job has left. With none of those, nothing is decoded.
local function withdrawn_mark(text)
  local job = in_use($WITHDRAWN, "zset") and (peek_past_arguments(text) or identify(text))
  return job and job.jid and cancelled_as(job.jid, job.forkfetch_nonce) == WITHDRAWN
    and mark_of(job.jid, job.forkfetch_nonce)
end

-- The same for an entry of any place. One that waits on a limit is stored after its queue's name.
local function is_withdrawn(key, entry)
  if not in_use($WITHDRAWN, "zset") then
    return false
  end
  local is_waiting = string.sub(key, 1, #$WAITING) == $WAITING
  return withdrawn_mark(is_waiting and string.match(entry, "\n(.*)") or entry)
end
