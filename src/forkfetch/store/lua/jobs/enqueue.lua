-- Enqueue jobs that are delayed, unique, tracked or a cron's tick. A full Redis refuses this.
-- request    jobs, each an EnqueueOptions of enqueue.py; rejection, the reason given for a rejected job
-- ARGV[2..]  for each job, its text, and its text if rejected or ""
-- Returns    for each job "" if it is in, else the jid that holds its lock; stops at one that is to raise
-- Invariant  a lock is taken, and a tick claimed, only in the step that adds the job
-- uses: endings places status
local request = cjson.decode(ARGV[1])
local RESCHEDULE_SECONDS = 5

local function add(job, payload, due)
  local later = due > now()
  local place = later and add_to_set($SCHEDULE, due, payload) or push_new(job.queue, payload)
  if job.result_ttl then
    track(job.jid, job.name, job.result_ttl, later and "scheduled" or "queued")
  end
  return place
end

-- The holder's place and text, if it is still waiting where its lock last saw it.
local function replaceable(lock)
  local seen = call("HMGET", $LOCK .. lock.unique_digest, "place", "payload")
  local place = seen[1] and cjson.decode(seen[1])
  if place and holds(place, seen[2]) then
    return place, seen[2]
  end
end

local function enqueue(job, payload, rejected)
  local due, lock = job.at or now() + (job.delay or 0), job.lock
  local holder = lock and lock_holder(lock.unique_digest)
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
      if job.result_ttl then
        track(job.jid, job.name, job.result_ttl, "dead")
      end
      end_job({ jid = job.jid, status = "dead" }, request.rejection)
    end
    return holder
  end
  local place = add(job, payload, due)
  if old_place then
    remove(old_place, old_payload)
    end_job({ jid = holder, status = "cancelled", unlock = lock.unique_digest }, "it was replaced by " .. job.jid)
  end
  if lock then
    take_lock(lock, job.jid, job.name)
    stamp(place, payload)
  end
  return ""
end

local holders = {}
for position, job in ipairs(request.jobs) do
  local holder = ""
  if not job.tick then
    holder = enqueue(job, ARGV[2 * position], ARGV[2 * position + 1])
  elseif tonumber(call("HGET", $CRON, job.cron) or 0) < job.tick then
    holder = enqueue(job, ARGV[2 * position], ARGV[2 * position + 1])
    call("HSET", $CRON, job.cron, whole(job.tick))
  end
  holders[#holders + 1] = holder
  if holder ~= "" and job.lock.on_conflict == "raise" then
    break
  end
end
return holders
