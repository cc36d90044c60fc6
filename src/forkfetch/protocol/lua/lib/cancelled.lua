-- uses: cancel_marks endings ending_by_text
local function end_as_cancelled(text, jid, queue)
  end_by_text({ jid = jid, status = "cancelled", queue = queue }, "it was cancelled", text)
end

-- Wherever a cancelled job would move or start, it leaves instead. Returns which kind it was, if it left.
local function drop_if_cancelled(source, text, jid, nonce)
  if not jid then
    local job = identify(text)
    jid, nonce = job.jid, job.forkfetch_nonce
  end
  local kind = jid and cancelled_as(jid, nonce)
  if not (kind and remove(source, text)) then
    return nil
  elseif kind == WITHDRAWN then
    call("ZREM", $WITHDRAWN, mark_of(jid, nonce))
  else
    end_as_cancelled(text, jid, source.queue)
  end
  return kind
end

-- In place of an admission. Withdrawn jobs come in rows, so those at the queue's front go too, unfetched.
local rows_left = 200
local function turn_away_cancelled(source, text, start)
  local kind, lane = drop_if_cancelled(source, text, start.jid, start.nonce), lane_of(text)
  local queue = queue_place(source.queue, lane)
  while kind == WITHDRAWN and rows_left > 0 do
    local next_text = call_if_right_type("LINDEX", queue.key, "-1")
    local job = next_text and peek(next_text)
    if not (job and call("ZREM", $WITHDRAWN, mark_of(job.jid, job.forkfetch_nonce)) == 1) then
      break
    end
    call("RPOP", queue.key)
    if lane then
      lanes().left(queue, 1)
    end
    rows_left = rows_left - 1 - #next_text / 5000
  end
  return kind
end
