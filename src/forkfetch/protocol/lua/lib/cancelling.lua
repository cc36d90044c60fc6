-- uses: cancelled format look_up within_reach
local function mark_cancelling(jid, list)
  call("HSET", $CANCELLING, jid, list)
  is_there[$CANCELLING] = true
end

-- One that is tracked only for its result may have been moved or run by an older master, or by Sidekiq.
local function is_surely_queued(place, status)
  return status == "queued" and place.kind == "queue" and is_long(place) and not raise_format()
end

-- Cancel a job by the index. Returns "cancelled", "ended", "running" and its list, or "unknown" if it takes a search.
local function cancel_job(jid)
  local place, text = look_up(jid)
  local status, list, more = unpack(call("HMGET", $STATUS .. jid, "status", "value", "more"))
  if has_ended(status) or not status and place and place.key == $DEAD then
    return "ended"
  elseif status == "running" then
    return list == "" and "unknown" or "running", #list == $SHORT_VALUE and list .. more or list
  elseif not place then
    return "unknown"
  end
  if place.key == $DEAD or not take_from(place, text) then
    local job = identify(text)
    local is_tracked_throughout = job.forkfetch_nonce or string.find(text, '"forkfetch_batch":{"id":', 1, true)
    if not (is_tracked_throughout or is_surely_queued(place, status)) then
      return "unknown"
    end
    call("ZADD", $WITHDRAWN, exact(now()), mark_of(jid, job.forkfetch_nonce))
  end
  end_as_cancelled(text, jid, place.queue or place.kind == "queue" and string.sub(place.key, #$QUEUE + 1) or nil)
  return "cancelled"
end
