-- Enqueue jobs that are more than a push. A full Redis refuses this.
-- request    jobs, each an EnqueueOptions of enqueue.py
-- ARGV[2..]  for each job, its text, and its text if rejected or ""
-- Returns    for each job "" if it is in, else the jid that keeps it out; stops at one that is to raise
-- Invariant  a lock or a jid is taken, and a tick claimed, only in the step that adds the job
-- uses: new_jobs
local request = cjson.decode(ARGV[1])
for _, job in ipairs(request.jobs) do
  if job.is_named or job.needs_format then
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
  if job.tick then
    -- uses: ticks
    if is_unclaimed(job) then
      holder = add_job(job, ARGV[2 * position], ARGV[2 * position + 1], push_new)
      claim_tick(job)
    end
  else
    holder = add_job(job, ARGV[2 * position], ARGV[2 * position + 1], push_new)
  end
  holders[#holders + 1] = holder
  if holder ~= "" and holder ~= job.jid and job.lock.on_conflict == "raise" then
    break
  end
end
return holders
