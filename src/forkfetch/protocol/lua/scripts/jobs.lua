-- What producers, running jobs, masters and operators do to jobs outside an exchange.
local base, room = require("base"), require("room")
local call, whole = base.call, base.whole

-- Enqueue plain jobs.
-- request    queue
-- ARGV[2..]  at most 1,000 jobs
function scripts.push(request)
  room.use_allowance(room.FOR_NEW_JOBS)
  call("SADD", $QUEUES, request.queue)
  return (call("LPUSH", $QUEUE .. request.queue, unpack(ARGV, 2)))
end

-- Enqueue jobs that only keep a result.
-- request    the EnqueueOptions of enqueue.py that they share
-- ARGV[2..]  at most 1,000 jobs
function scripts.push_with_records(request)
  room.use_allowance(room.FOR_NEW_JOBS)
  require("enqueueing").add_alike(request, { unpack(ARGV, 2) })
end

-- Enqueue jobs that are more than a push.
-- request    jobs, each an EnqueueOptions of enqueue.py
-- ARGV[2..]  for each job, its text, and its text if rejected or ""
-- Returns    for each job "" if it is in, else the jid that keeps it out. It stops after a duplicate that is to raise,
--            and when the jobs that it has replaced have spent its budget
-- Invariant  a lock or a jid is taken, and a tick claimed, only in the step that adds the job
function scripts.enqueue(request)
  room.use_allowance(room.FOR_NEW_JOBS)
  local enqueueing, push, owners = require("enqueueing"), require("places").push_new, {}
  for position, options in ipairs(request.jobs) do
    local owner = ""
    if not options.tick or require("ticks").is_unclaimed(options) then
      owner = enqueueing.add(options, ARGV[2 * position], ARGV[2 * position + 1], push)
      if options.tick then
        require("ticks").claim(options)
      end
    end
    if options.claim and options.claim.lock.on_conflict == "replace" then
      require("waiters").wake_all()
    end
    owners[position] = owner
    if base.budget <= 0 or owner ~= "" and owner ~= options.jid and options.claim.lock.on_conflict == "raise" then
      break
    end
  end
  return owners
end

-- Move jobs, each with all that goes with it.
-- request    sources; moves, each with the position of its `source` there, from 0; guard, without which nothing
--            changes; frees, each a Frees of moves.py; history, if a move has a cut_run
-- ARGV[2..]  three for each move, as moves.lua takes them
-- Returns    for each, an Answer of moves.py; then the problems
function scripts.move(request)
  local moves, answers, cut_runs = require("moves"), {}, {}
  base.allow_writes_when_full()
  local is_allowed = require("sessions").allows(request.guard)
  for _, frees in ipairs(is_allowed and request.frees or {}) do -- First, so that a job lands ahead of the waiter woken.
    require("limits").free(frees.session, frees.holders, frees.kept)
  end
  for position, move in ipairs(request.moves) do
    local source, at = request.sources[(move.source or 0) + 1], 3 * position - 1
    source.newest_first = source.kind == "working"
    local answer = is_allowed and moves.make(source, move, ARGV[at], ARGV[at + 1], ARGV[at + 2]) or moves.GONE
    local run = move.cut_run
    if run and answer == moves.CANCELLED then
      run[2] = request.history.cancelled
    end
    if run and (answer == moves.CANCELLED or answer == moves.MOVED) and type(run[2]) == "number" then
      cut_runs[#cut_runs + 1] = run
    end
    answers[position] = answer
  end
  if cut_runs[1] then -- The jobs have moved, whatever becomes of this.
    pcall(require("history").add_runs, request.history.levels, cut_runs)
  end
  return { answers, base.problems }
end

-- Cancel a job without a search.
-- request  jid; running, to stop the job if it has started; list, the working list on which a search has found it
-- ARGV[2]  with `list`, its text
-- Returns  "cancelled", "ended", "running" if it is left to run, or "unknown"; then the problems
function scripts.cancel(request)
  local records, endings = require("records"), require("endings")
  local record, list, answer = records.read(request.jid), nil, "unknown"
  base.allow_writes_when_full()
  if request.list then
    list = call("LPOS", request.list, ARGV[2]) and request.list
  elseif record and record.state == "running" then
    list = records.place(record).key
  elseif record and record.state ~= "dead" then
    answer = endings.end_early(record, "it was cancelled") and "cancelled" or "unknown"
    require("waiters").wake_all()
  elseif record or call("EXISTS", $RESULT .. request.jid) == 1 then
    answer = "ended"
  end
  if list and request.running then
    endings.note_cancelling(request.jid, list)
  end
  return { list and (request.running and "cancelled" or "running") or answer, base.problems }
end

-- `last` is a working list's key and the number of the last request from there.
local function is_repeat_or_late(last, list, number)
  return last and last[1] == list.key and tonumber(last[2]) >= number
end

-- Returns false if the run must stop, since Redis does not have what the run takes it to have.
local function store_chunk(record, list, chunk, has_value)
  local records, additions = require("records"), require("additions")
  local stored = records.details(record).additions
    or { batch = chunk.adds.batch, token = chunk.adds.token, entries = 0, members = 0 }
  if is_repeat_or_late(stored.last, list, chunk.number) then
    return true
  elseif call("LLEN", $UNRELEASED .. stored.token) < stored.entries then -- The job must start again from its top.
    additions.forget(stored)
    call("DEL", $CHECKPOINT .. record.jid)
    records.change(record, { additions = false })
    return false
  elseif chunk.before < stored.entries or not additions.append(chunk, 4) then
    return false
  end
  local counted = has_value and chunk.adds or stored
  records.change(record, { additions = { batch = counted.batch, token = counted.token, entries = counted.entries,
    members = counted.members, reuses_jid = counted.reuses_jid, last = { list.key, whole(chunk.number) } } })
  return true
end

-- Store a running job's checkpoint, or some of what it has added to its batch, or both.
-- request    jid, name; list, its working list; number, which is larger than any before it from that list; chunk, a
--            Chunk of checkpoints.py with the `count` of its entries
-- ARGV[2]    the job's text
-- ARGV[3]    the value, or ""
-- ARGV[4..]  the chunk's entries, and then any digests
-- Returns    1; or 0 if the job has ended or is no longer on that list, and so may have another run by now; or the
--            Additions of an earlier run as JSON, if the chunk does not go on from those
-- Invariant  entries count only from the step that stores the value after them, or acknowledges the job
function scripts.checkpoint(request)
  local records, list, text, chunk = require("records"), request.list, ARGV[2], request.chunk
  local job, has_value = require("payloads").header(text) or { token = "", jid = request.jid }, ARGV[3] ~= ""
  if not call("LPOS", list.key, text) or records.has_tombstone(job) then -- A late call must not undo a cancel.
    return 0
  end
  room.use_allowance(chunk and room.FOR_NEW_JOBS or room.FOR_RUNNING_JOBS)
  local record = records.of(job) or records.adopt(job, text, list, { name = request.name })
  if not (record or has_value) then
    return require("additions").append(chunk, 4) and 1 or 0
  elseif not record then
    return redis.error_reply("ERR another job has the jid " .. request.jid .. ", so this one can keep no checkpoint")
  end
  local details = records.details(record)
  if chunk and details.additions and details.additions.token ~= chunk.adds.token then
    return cjson.encode(details.additions)
  elseif chunk and not store_chunk(record, list, chunk, has_value) then
    return 0
  end
  if has_value and not is_repeat_or_late(details.checkpoint, list, request.number) then
    records.change(record, { checkpoint = { list.key, whole(request.number) } })
    call("SET", $CHECKPOINT .. request.jid, ARGV[3])
  end
  return 1
end

-- Ask for a job's ending to leave the item that a wait for its result blocks on.
-- request  jid
-- Returns  1, or 0 if there is no ending to wait for
function scripts.await(request)
  local records = require("records")
  local record = records.read(request.jid)
  if not record or record.state == "dead" then
    return 0
  end
  for _, waiter in ipairs(records.details(record).waiters or {}) do
    if waiter[1] == "result" then
      return 1
    end
  end
  base.allow_writes_when_full()
  records.add_waiter(record, { "result" })
  return 1
end

-- Add a note to a job. Its notes last as long as its record and then its result.
-- request  jid; ttl, how many seconds they last if the job is never enqueued
-- ARGV[2]  the note
-- Returns  all its notes
function scripts.note(request)
  local records, key = require("records"), $NOTES .. request.jid
  local record, result_left = records.read(request.jid), call("PTTL", $RESULT .. request.jid)
  room.use_allowance(room.FOR_RUNNING_JOBS)
  call("RPUSH", key, ARGV[2])
  if record and not records.details(record).has_notes then
    records.change(record, { has_notes = true })
  end
  if record and record.state ~= "dead" then
    call("PERSIST", key)
  else
    call("PEXPIRE", key, result_left > 0 and whole(result_left) or base.milliseconds(request.ttl))
  end
  return (call("LRANGE", key, "0", "-1"))
end
