-- Enqueue jobs that are delayed, unique, tracked or a cron's tick. A full Redis refuses this.
-- ARGV       for each job: its instructions as JSON (see enqueue.py), its text, its text if rejected or ""
-- Returns    for each job "" if it is in, else the jid that holds its lock; stops at one that is to raise
-- Invariant  a lock is taken, and a tick claimed, only in the step that adds the job
-- uses: places locks status
local RESCHEDULE_SECONDS = 5

local function add(job, payload, due)
  local later = due > now()
  local place = later and add_to_set($SCHEDULE, due, payload) or push(job.queue, payload, false)
  if job.result_ttl then
    track(job.jid, job.name, job.result_ttl)
    set_status(job.jid, later and "scheduled" or "queued")
  end
  return place
end

-- The holder's place and text, if it is still waiting where its lock last saw it.
local function replaceable(lock)
  local seen = redis.call("HMGET", $LOCK .. lock.unique_digest, "place", "payload")
  local place = seen[1] and cjson.decode(seen[1])
  if place and holds(place, seen[2]) then
    return place, seen[2]
  end
end

local function enqueue(job, payload, rejected)
  local due, lock = job.at or now() + (job.delay or 0), job.lock
  local holder = lock and lock_holder(lock)
  local old_place, old_payload
  if holder and lock.on_conflict == "replace" then
    old_place, old_payload = replaceable(lock)
  end
  if holder and not old_place then
    if lock.on_conflict == "reschedule" then
      add(job, payload, math.max(due, now() + RESCHEDULE_SECONDS)) -- It asks for the lock when it starts.
      return ""
    elseif lock.on_conflict == "reject" then
      add_to_set($DEAD, now(), rejected)
    end
    return holder
  end
  local place = add(job, payload, due)
  if old_place then
    remove(old_place, old_payload)
    set_status(holder, "cancelled", "it was replaced by " .. job.jid)
  end
  if lock then
    take_lock(lock, job.jid, job.name)
    stamp(place, payload)
  end
  return ""
end

local holders = {}
for at = 1, #ARGV, 3 do
  local job, holder = cjson.decode(ARGV[at]), ""
  if not job.tick then
    holder = enqueue(job, ARGV[at + 1], ARGV[at + 2])
  elseif tonumber(redis.call("HGET", $CRON, job.cron) or 0) < job.tick then
    holder = enqueue(job, ARGV[at + 1], ARGV[at + 2])
    redis.call("HSET", $CRON, job.cron, job.tick)
  end
  holders[#holders + 1] = holder
  if holder ~= "" and job.lock.on_conflict == "raise" then
    break
  end
end
return holders
