-- Enqueue jobs that are delayed, unique, tracked, heard or a cron's tick. A full Redis refuses this.
-- request    jobs, each an EnqueueOptions of enqueue.py
-- ARGV[2..]  for each job, its text, and its text if rejected or ""
-- Returns    for each job "" if it is in, else the jid that keeps it out; stops at one that is to raise
-- Invariant  a lock or a jid is taken, and a tick claimed, only in the step that adds the job
-- uses: new_jobs
local request = cjson.decode(ARGV[1])
for _, job in ipairs(request.jobs) do
  if job.is_named then
    -- uses: format
    local identity = raise_format()
    if identity then
      return refusal_for(identity)
    end
    break
  end
end

local holders = {}
for position, job in ipairs(request.jobs) do
  local holder = ""
  if not job.tick or tonumber(call("HGET", $CRON, job.cron) or 0) < job.tick then
    holder = add_job(job, ARGV[2 * position], ARGV[2 * position + 1], push_new)
    if job.tick then
      call("HSET", $CRON, job.cron, whole(job.tick))
    end
  end
  holders[#holders + 1] = holder
  if holder ~= "" and holder ~= job.jid and job.lock.on_conflict == "raise" then
    break
  end
end
return holders
