-- uses: cancelled format look_up
local LONG_QUEUE = 1000 -- In a longer one, a job is looked for only near the ends.

local function is_long(queue)
  return (call_if_right_type("LLEN", queue.key) or 0) > LONG_QUEUE
end

local function take_from(place, text)
  if place.kind == "queue" and is_long(place) then
    place.from_front = call("LPOS", place.key, text, "RANK", "-1", "MAXLEN", "100")
    if not (place.from_front or call("LPOS", place.key, text, "MAXLEN", "100")) then
      return false
    end
  elseif place.kind == "queue" then
    place.from_front = call_if_right_type("LPOS", place.key, text, "RANK", "-1")
    if not place.from_front then
      return false
    end
  end
  return remove(place, text)
end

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
  if status == "succeeded" or status == "cancelled" or status == "dead"
    or not status and place and place.key == $DEAD then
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
  end_as_cancelled(text, jid, place.kind == "queue" and string.sub(place.key, #$QUEUE + 1) or place.queue)
  return "cancelled"
end
