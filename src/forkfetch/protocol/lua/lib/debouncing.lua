-- uses: cancel_marks endings within_reach
-- A debounced job always gets in. It holds its lock until it starts, so whichever job holds that has not, and is
-- replaced: taken from its place or, if it is fetched or out of reach, withdrawn.
local function debounce(job, text, earliest, push_to)
  local lock, key = job.lock, $LOCK .. job.lock.unique_digest
  local holder, old_place, old_text, overdue_at = unpack(call("HMGET", key, "jid", "place", "payload", "overdue_at"))
  if holder == job.jid then -- It is a repeat.
    return
  end
  overdue_at = lock.max_wait and (tonumber(overdue_at) or earliest + lock.max_wait)
  local due = math.max(math.min(earliest + lock.debounce, overdue_at or math.huge), earliest)
  text = with_expiry(job, text, due)
  -- One that is overdue goes to the front, or a stream of calls would keep it at the back of a backlog for good.
  local place = place_job(job, text, due, push_to, true)
  drop_lock(lock.unique_digest)
  take_lock(lock, job.jid, job.name, text)
  stamp_locks(place, text)
  if overdue_at then
    call("HSET", key, "overdue_at", exact(overdue_at))
  end
  if old_place then -- Last, as this may enqueue a callback, which must find the lock taken.
    if not take_from(cjson.decode(old_place), old_text) then
      call("ZADD", $WITHDRAWN, exact(now()), mark_of(holder, identify(old_text).forkfetch_nonce))
      is_there[$WITHDRAWN] = true
    end
    end_job({ jid = holder, status = "cancelled", is_skipped = true }, "it was replaced by " .. job.jid, old_text)
  end
end
