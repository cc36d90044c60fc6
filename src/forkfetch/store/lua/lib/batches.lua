-- uses: endings new_jobs notices set_aside
-- A batch counts a member's ending only as it takes that member from its set, so none counts twice. Those that are not
-- yet enqueued wait as entries on a list that a token names, and count as pending from the start.
-- An entry is a job's EnqueueOptions, its text and its text if rejected, with \31 between them.
-- An inner batch stands in its outer one's set as a newline and its id, and then its callback takes that place.
local RECORD_SECONDS, RESULTS_PER_KEY = 86400, 1000
local entries_left, bytes_left = 200, 1048576 -- For this script to release. The rest is left as work.
local release, count_ending

local function results_key(token, position)
  return $RESULTS .. token .. ":" .. whole(position / RESULTS_PER_KEY)
end

local function read_entry(entry)
  local first = string.find(entry, "\31", 1, true)
  local second = string.find(entry, "\31", first + 1, true)
  local job, text = cjson.decode(string.sub(entry, 1, first - 1)), string.sub(entry, first + 1, second - 2)
  local ending = (job.at or job.delay) and "}" or string.format(',"enqueued_at":%.6f}', now())
  return job, text .. ending, string.sub(entry, second + 1)
end

-- Returns "in", "skipped" or "failed". Nobody is there to hear of an error, so the job is then buried.
local function enqueue_entry(job, text, rejected)
  local ok, holder = try(add_job, job, text, rejected, push)
  if not ok then
    if job.member_of then -- The caller counts it.
      call_if_right_type("ZREM", $MEMBERS .. job.member_of, job.jid)
    end
    set_aside(text, job.jid, "it could not be enqueued: " .. holder, function() end)
  elseif holder ~= "" and job.callback_of then
    report(remember_bad_job(text, "was not enqueued as a batch's callback: it is a duplicate of jid=" .. holder))
  end
  return not ok and "failed" or holder == "" and "in" or "skipped"
end

-- Returns whether the job is in.
local function add_member(id, position, job, text, rejected)
  local count_as = call("HGET", $BATCH .. id, "drops_as")
  if count_as then
    notify({ jid = job.jid, name = job.name, queue = job.queue, heard = job.heard }, "cancelled", text)
  else
    job.member_of, job.position = id, position
    count_as = enqueue_entry(job, text, rejected)
  end
  if count_as ~= "in" then
    count_ending(id, position, count_as)
  end
  return count_as == "in"
end

function expire_batch(id)
  local state, token, positions = unpack(call("HMGET", $BATCH .. id, "state", "token", "positions"))
  if state and state ~= "running" then
    call("EXPIRE", $BATCH .. id, whole(RECORD_SECONDS))
    for position = 0, positions - 1, RESULTS_PER_KEY do
      call("EXPIRE", results_key(token, position), whole(RECORD_SECONDS))
    end
  end
end

local function list_as_ended(id)
  call_if_right_type("ZREM", $OPEN_BATCHES, id)
  if call_if_right_type("ZADD", $ENDED_BATCHES, exact(now()), id) then
    local lapsed = call("ZCOUNT", $ENDED_BATCHES, "-inf", exact(now() - RECORD_SECONDS))
    if lapsed > 0 then
      call("ZREMRANGEBYRANK", $ENDED_BATCHES, "0", whole(math.min(lapsed, 100) - 1))
    end
    call("EXPIRE", $ENDED_BATCHES, whole(RECORD_SECONDS))
  end
end

local function end_batch(id)
  local key = $BATCH .. id
  local is_cancelled, failed, outer, position = unpack(call("HMGET", key, "cancelled", "failed", "outer", "position"))
  local state = is_cancelled and "cancelled" or failed ~= "0" and "failed" or "succeeded"
  local callback = call("HGET", key, state == "succeeded" and "then" or "on_failure")
  call("HSET", key, "state", state, "ended_at", exact(now()))
  call("HDEL", key, "then", "on_failure")
  list_as_ended(id)
  if outer then
    call("ZREM", $MEMBERS .. outer, "\n" .. id)
  end
  if callback then
    local job, text, rejected = read_entry(callback)
    job.callback_of = id
    if outer and add_member(outer, position, job, text, rejected)
      or not outer and enqueue_entry(job, text, rejected) == "in" then
      return -- The record and the results last until that has ended.
    end
  elseif outer then
    count_ending(outer, position, "failed")
  end
  expire_batch(id)
end

local function next_position(id)
  return call("HINCRBY", $BATCH .. id, "positions", "1") - 1
end

-- A chain's next step goes when nothing else of it is out. After a step that did not succeed, the rest are dropped.
-- `step` is the position of the last one to go, so each comes after what the one before it added.
local function continue_chain(id, token, pending, is_broken)
  if pending == call("LLEN", $UNRELEASED .. token) then
    if is_broken then
      call("HDEL", $BATCH .. id, "step")
      call("HSET", $BATCH .. id, "drops_as", "skipped")
      return release(token, id)
    end
    local position = next_position(id)
    call("HSET", $BATCH .. id, "step", whole(position))
    add_member(id, position, read_entry(call("RPOP", $UNRELEASED .. token)))
  end
end

function count_ending(id, position, count_as)
  local key = $BATCH .. id
  local state, step, token, is_broken = unpack(call("HMGET", key, "state", "step", "token", "broken"))
  if state ~= "running" then -- Someone has deleted its record.
    return
  end
  call_on_sound_key("HINCRBY", key, count_as, "1")
  local pending = call_on_sound_key("HINCRBY", key, "pending", "-1")
  if pending == 0 then
    end_batch(id)
  elseif step then
    if count_as == "failed" or count_as == "skipped" and whole(position) == step then
      is_broken = call("HSET", key, "broken", "1")
    end
    continue_chain(id, token, pending, is_broken)
  end
end

function end_member(id, position, ending, value)
  if call("ZREM", $MEMBERS .. id, ending.jid) == 1 then
    local token = ending.status == "succeeded" and value ~= "" and call("HGET", $BATCH .. id, "token")
    if token then
      local name = call("HGET", $STATUS .. ending.jid, "name")
      call("HSET", results_key(token, position), whole(position), cjson.encode(name) .. "\n" .. value)
    end
    local count_as = ending.is_skipped and "skipped" or ending.status == "succeeded" and "succeeded" or "failed"
    count_ending(id, position, count_as)
  end
end

-- `batch` has its id, token and total. `...` are more fields and their values. Its members are released next.
local function open_batch(batch, ...)
  local total_text = whole(batch.total)
  call("HSET", $BATCH .. batch.id, "state", "running", "token", batch.token, "created_at", exact(now()),
    "total", total_text, "positions", total_text, "pending", total_text,
    "succeeded", "0", "failed", "0", "skipped", "0", ...)
  call_if_right_type("ZADD", $OPEN_BATCHES, exact(now()), batch.id)
  call_if_right_type("ZREM", $ENDED_BATCHES, batch.id)
end

local function open_inner_batch(job, entry, outer, position)
  local inner = job.inner
  open_batch({ id = inner.id, token = inner.id, total = inner.total }, "then", entry, "then_name", job.name)
  if outer ~= "" then
    call("HSET", $BATCH .. inner.id, "outer", outer, "position", whole(position))
    call("ZADD", $MEMBERS .. outer, whole(position), "\n" .. inner.id)
    if call("HEXISTS", $BATCH .. outer, "cancelled") == 1 then
      call("HSET", $BATCH .. inner.id, "cancelled", "1", "drops_as", "failed")
    end
  end
  if inner.total == 0 then
    end_batch(inner.id)
  end
end

-- `id` is "" for what a member added after its batch had ended, which runs by itself.
local function release_entry(entry, id)
  local job, text, rejected = read_entry(entry)
  id = job.batch or id
  local position = id ~= "" and (job.position or next_position(id))
  if job.inner then
    open_inner_batch(job, entry, id, position)
  elseif position then
    add_member(id, position, job, text, rejected)
  else
    enqueue_entry(job, text, rejected)
  end
end

-- Work is the name of something that takes many steps. Any housekeeper goes on with it once it is due.
local work_left, work_due_in = {}, 0
local function leave_work(work)
  work_left[#work_left + 1] = work
  call("ZADD", $BATCH_WORK, exact(now() + work_due_in), work)
end

function release(token, id)
  local list, work = $UNRELEASED .. token, token .. " " .. id
  while entries_left > 0 and bytes_left > 0 do
    local entry = call("RPOP", list)
    if not entry then
      break
    end
    entries_left, bytes_left = entries_left - 1, bytes_left - #entry
    release_entry(entry, id)
  end
  if call("EXISTS", list) == 1 then
    leave_work(work)
  else
    call_if_right_type("ZREM", $BATCH_WORK, work)
  end
end

-- `adds` is an Additions of moves.py. This comes before the ending of the member that made them.
function take_additions(adds)
  local key = $BATCH .. adds.batch
  local joins = call("HGET", key, "state") == "running"
  call("PERSIST", $UNRELEASED .. adds.token)
  if joins then
    call("HINCRBY", key, "total", whole(adds.members))
    call("HINCRBY", key, "pending", whole(adds.members))
  end
  release(adds.token, joins and adds.batch or "")
end
