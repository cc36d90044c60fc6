-- uses: locks places stamps status
-- Adding a job that is more than a push. `job` is an EnqueueOptions of enqueue.py, to which batches.lua may add
-- `member_of` and `callback_of`.
local RESCHEDULE_SECONDS = 5

local function track_new(job, place, text, status, ...)
  if job.record_ttl then
    track(job.jid, job.name, job.record_ttl, status, ...)
    index_job(place, text, job.jid)
  end
end

local declared = {}
local function place_job(job, text, due, push_to, at_front)
  if job.heard and declared[job.name] ~= job.heard then
    declared[job.name], is_there[$HEARD] = job.heard, call_if_right_type("HSET", $HEARD, job.name, job.heard) ~= nil
  end
  local place = due > now() and add_to_set($SCHEDULE, due, text) or push_to(job.queue, text, at_front, job.lane)
  local status = place.kind == "queue" and "queued" or "scheduled"
  if job.member_of then
    local position_text = whole(job.position)
    track_new(job, place, text, status, "batch", job.member_of, "position", position_text)
    call("ZADD", $MEMBERS .. job.member_of, position_text, job.jid)
  else
    track_new(job, place, text, status, "unawaited", "") -- Until await.lua removes that.
  end
  if job.callback_of then
    call("HSET", $STATUS .. job.jid, "callback_of", job.callback_of)
  end
  return place
end

-- An expiry that is a duration counts from when the job is due, which for a member is not known until its release.
local function with_expiry(job, text, due)
  local start_by = job.expiry and (job.expiry.at or (job.tick or due) + job.expiry.after)
  return start_by and string.format('%s,"start_by":%.6f}', string.sub(text, 1, -2), start_by) or text
end

-- The holder's place and text, if it is still waiting where its lock last saw it.
local function replaceable(lock)
  local seen = call("HMGET", $LOCK .. lock.unique_digest, "place", "payload")
  local place = seen[1] and cjson.decode(seen[1])
  if place and holds(place, seen[2]) then
    return place, seen[2]
  end
end

-- Returns "" if it is in, else the jid that keeps it out. `rejected` is its text for the dead set.
-- `push_to` is `push_new` or `push`.
local function add_job(job, text, rejected, push_to)
  if job.is_named and (call("HEXISTS", $STATUS .. job.jid, "status") == 1 or call("HEXISTS", $INDEX, job.jid) == 1) then
    return job.jid
  end
  local due, lock = job.at or now() + (job.delay or 0), job.lock
  if lock and lock.debounce then
    -- uses: debouncing
    debounce(job, text, due, push_to)
    return ""
  end
  text = with_expiry(job, text, due)
  local holder = lock and lock_holder(lock.unique_digest)
  local old_place, old_text
  if holder and lock.on_conflict == "replace" then
    old_place, old_text = replaceable(lock)
  end
  if holder and not old_place then
    if lock.on_conflict == "reschedule" then
      place_job(job, text, math.max(due, now() + RESCHEDULE_SECONDS), push_to) -- It asks for the lock when it starts.
      return ""
    elseif lock.on_conflict == "reject" and holder ~= job.jid then
      -- uses: endings
      track_new(job, add_to_set($DEAD, now(), rejected), rejected, "dead")
      end_job({ jid = job.jid, status = "dead", to = "dead" }, job.rejection)
    end
    return holder
  end
  local place = place_job(job, text, due, push_to)
  if old_place then
    remove(old_place, old_text)
    drop_lock(lock.unique_digest)
  end
  if lock then
    take_lock(lock, job.jid, job.name, text)
    stamp_locks(place, text)
  end
  -- Last, as this may enqueue a callback, which must find the lock taken.
  if old_place then
    -- uses: endings
    end_job({ jid = holder, status = "cancelled", is_skipped = true }, "it was replaced by " .. job.jid, old_text)
  end
  return ""
end
