-- Read the first jobs that are due. One that is too large to read goes to its queue here, to be judged when fetched.
-- request  source, a sorted set; most, to return; largest, the size that can be read
-- Returns  the jobs; then the problems
-- uses: oldest places stamps status
local request = cjson.decode(ARGV[1])
local source, jobs = request.source, {}
for _, text in ipairs(oldest(source.key, now(), request.most)) do
  if #text <= request.largest then
    jobs[#jobs + 1] = text
  else
    allow_writes_when_full()
    local job = envelope_of(text)
    local place = push(job.queue or "default", text, false)
    if place.key ~= source.key then
      remove(source, text)
    end
    stamp(place, text)
    set_status(job.jid or "", place.kind == "queue" and "queued" or "scheduled")
  end
end
return { jobs, problems }
