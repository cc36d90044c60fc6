-- Adding a new job that is more than a push. `options` is an EnqueueOptions of enqueue.py, to which batches.lua may
-- add `waiters` for the job's record.
local base, payloads, places, records = require("base"), require("payloads"), require("places"), require("records")
local call, now = base.call, base.now
local enqueueing = {}

local declared = {}
function enqueueing.declare_finish_hooks(options)
  if options.finish_hooks and declared[options.name] ~= options.finish_hooks then
    declared[options.name] = options.finish_hooks
    require("endings").declare_finish_hooks(options.name, options.finish_hooks)
  end
end

function enqueueing.details(options)
  return { name = options.name, ttl = options.result_ttl, waiters = options.waiters, has_notes = options.has_notes }
end

local function create_record(options, job, text, place, overdue_at)
  local details, lock = enqueueing.details(options), options.claim and options.claim.lock
  details.overdue_at = overdue_at and base.exact(overdue_at)
  return records.create({ job }, { text }, place, details, lock and lock.type ~= "until_expired" and lock.unique_digest)
end

-- An expiry that is a duration counts from when the job is due, which for a member is not known until its release.
local function with_expiry(options, text, due)
  local start_by = options.expiry and (options.expiry.at or (options.tick or due) + options.expiry.after)
  return start_by and string.format('%s,"start_by":%.6f}', string.sub(text, 1, -2), start_by) or text
end

local function place_job(options, job, text, due, push, at_front, overdue_at)
  enqueueing.declare_finish_hooks(options)
  local place = due > now() and places.add_to_set("schedule", due, text)
    or push(places.queue(options.queue, job.lane), text, at_front)
  if job.token ~= "" then
    create_record(options, job, text, place, overdue_at)
  end
end

-- Returns false if only a search could find the older job.
local function replace(older, job, lock)
  local replaced = { by = job.jid, lock = lock.unique_digest }
  return require("endings").end_early(older, "it was replaced by " .. job.jid, replaced)
end

-- A debounced job always gets in. It takes the lock from the call before it, which is replaced now if it has not
-- started, and else if it would ever run again.
local function debounce(options, job, text, earliest, push, older)
  local lock, is_waiting = options.claim.lock, older and older.state ~= "running"
  local overdue_at = lock.max_wait
    and (is_waiting and tonumber(records.details(older).overdue_at) or earliest + lock.max_wait)
  local due = math.max(math.min(earliest + lock.debounce, overdue_at or math.huge), earliest)
  -- A job that is overdue goes to the front, or a stream of calls would keep it at the back of a backlog for good.
  place_job(options, job, with_expiry(options, text, due), due, push, true, overdue_at)
  require("locks").take(options.claim, job.jid)
  if older and not (is_waiting and replace(older, job, lock)) then
    records.change(older, { replaced_by = job.jid })
  end
end

local function is_taken(jid)
  return call("HEXISTS", $RECORDS, jid) == 1 or call("EXISTS", $RESULT .. jid) == 1
end

-- A key of the wrong type must fail an enqueue before its push.
local has_checked_records = false
local function check_records()
  has_checked_records = has_checked_records or call("HEXISTS", $RECORDS, "") and call("HEXISTS", $PAYLOADS, "")
end

-- For jobs that are due now and need only a record. Those with no lane take one command for each key.
function enqueueing.add_alike(options, texts)
  local jobs, without_lane = {}, {}
  check_records()
  for _, text in ipairs(texts) do
    local job = payloads.header(text)
    if job.lane then
      place_job(options, job, text, now(), places.push_new)
    else
      jobs[#jobs + 1], without_lane[#jobs + 1] = job, text
    end
  end
  if jobs[1] then
    local queue = places.queue(options.queue)
    enqueueing.declare_finish_hooks(options)
    call("SADD", $QUEUES, queue.queue)
    call("LPUSH", queue.key, unpack(without_lane))
    records.create(jobs, without_lane, queue, enqueueing.details(options))
  end
end

-- Returns "" if the job is in, and else the jid that keeps it out. `rejected` is its text for the dead set.
-- `push` is `push_new` or `push` of places.lua. The caller wakes the waiters of any job that this replaces.
function enqueueing.add(options, text, rejected, push)
  local job = payloads.header(text) or { token = "", jid = options.jid }
  if options.is_named and is_taken(job.jid) then
    return job.jid
  elseif job.token ~= "" then
    check_records()
  end
  local due, lock = options.at or now() + (options.delay or 0), options.claim and options.claim.lock
  local owner = lock and require("locks").owner(lock.unique_digest)
  local older = owner and owner ~= job.jid and lock.on_conflict == "replace" and records.read(owner)
  older = older and older.state ~= "dead" and older
  if lock and lock.debounce then
    if owner ~= job.jid then -- Else it is a repeat.
      debounce(options, job, text, due, push, older)
    end
    return ""
  end

  text = with_expiry(options, text, due)
  if not owner or older and older.state ~= "running" and older.token ~= "" then
    place_job(options, job, text, due, push)
    if lock then
      require("locks").take(options.claim, job.jid)
    end
    if older then
      replace(older, job, lock)
    end
    return ""
  elseif lock.on_conflict == "reschedule" then -- It asks for the lock when it starts.
    place_job(options, job, text, math.max(due, now() + $RESCHEDULE_SECONDS), push)
    return ""
  elseif lock.on_conflict == "reject" and owner ~= job.jid then
    local dead = places.add_to_set("dead", now(), rejected)
    options.waiters = nil -- Its batch waits for the lock's owner instead.
    local record = create_record(options, job, rejected, dead)
    records.change(record, { error = { string.match(options.rejection, "^(.-): (.*)") } })
    require("endings").end_job(job, record, nil, { status = "dead", value = options.rejection }, dead)
  end
  return owner
end

return enqueueing
