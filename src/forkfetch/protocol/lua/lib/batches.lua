-- uses: endings new_jobs notices set_aside
-- A batch counts a member's ending only as it takes that member from its set, so none counts twice. Those that are not
-- yet enqueued wait as entries on a list that a token names, and count as pending from the start.
-- An entry is a job's EnqueueOptions, jid, position, text and text if rejected, with \31 between them. The options
-- leave out the next two, so that most members have the same.
-- An inner batch stands in its outer one's set as a newline and its id, and then its callback takes that place.
local RECORD_SECONDS, RESULTS_PER_KEY = 86400, 1000
local release, count_ending -- releasing.lua defines the first.

-- The fields that each member needs, read once in a script. All writes to them go through `change_batch`.
local known = {}
local function about(id)
  if not known[id] then
    local state, token, step, is_broken, drops_as =
      unpack(call("HMGET", $BATCH .. id, "state", "token", "step", "broken", "drops_as"))
    known[id] = { key = $BATCH .. id, members_key = $MEMBERS .. id, state = state, token = token, step = step,
      is_broken = is_broken, drops_as = drops_as }
  end
  return known[id]
end

local function change_batch(command, id, ...)
  known[id] = nil
  call(command, $BATCH .. id, ...)
end

local function results_key(token, position)
  return $RESULTS .. token .. ":" .. whole(math.floor(position / RESULTS_PER_KEY))
end

-- The members that end together mostly share a key and a name, and building those is slow.
local function store_result(batch, position_text, name, value)
  local thousand = math.floor(position_text / RESULTS_PER_KEY)
  if thousand ~= batch.thousand or name ~= batch.name then
    batch.thousand, batch.name = thousand, name
    batch.results_key, batch.head = results_key(batch.token, position_text), cjson.encode(name) .. "\n"
  end
  call("HSET", batch.results_key, position_text, batch.head .. value)
end

local released = 0 -- They are a microsecond apart, which keeps their order among a limit's waiters.
local function released_ending()
  released = released + 1
  return string.format(',"enqueued_at":%.6f}', now() + (released - 1) / 1e6)
end

local function split_entry(entry)
  local find, sub = string.find, string.sub
  local first = find(entry, "\31", 1, true)
  local second = find(entry, "\31", first + 1, true)
  local third = find(entry, "\31", second + 1, true)
  local fourth = find(entry, "\31", third + 1, true)
  return sub(entry, 1, first - 1), sub(entry, first + 1, second - 1), sub(entry, second + 1, third - 1),
    sub(entry, third + 1, fourth - 2), fourth
end

local function read_entry(entry)
  local options, jid, _, open_text, last = split_entry(entry)
  local job = cjson.decode(options)
  job.jid = jid
  return job, open_text .. ((job.at or job.delay) and "}" or released_ending()), string.sub(entry, last + 1)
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
  local count_as = about(id).drops_as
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
  change_batch("HSET", id, "state", state, "ended_at", exact(now()))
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
      change_batch("HDEL", id, "step")
      change_batch("HSET", id, "drops_as", "skipped")
      return release(token, id)
    end
    local position = next_position(id)
    change_batch("HSET", id, "step", whole(position))
    add_member(id, position, read_entry(call("RPOP", $UNRELEASED .. token)))
  end
end

function count_ending(id, position, count_as)
  local batch = about(id)
  if batch.state ~= "running" then -- Someone has deleted its record.
    return
  end
  call_on_sound_key("HINCRBY", batch.key, count_as, "1")
  local pending = call_on_sound_key("HINCRBY", batch.key, "pending", "-1")
  if pending == 0 then
    end_batch(id)
  elseif batch.step then
    if count_as == "failed" or count_as == "skipped" and whole(position) == batch.step then
      change_batch("HSET", id, "broken", "1")
    end
    continue_chain(id, batch.token, pending, about(id).is_broken)
  end
end

function end_member(id, position, ending, value, name)
  local batch = about(id)
  if call("ZREM", batch.members_key, ending.jid) == 1 then
    if ending.status == "succeeded" and value ~= "" and batch.token then
      store_result(batch, position, name, value)
    end
    local count_as = ending.is_skipped and "skipped" or ending.status == "succeeded" and "succeeded" or "failed"
    count_ending(id, position, count_as)
  end
end

-- `batch` has its id, token and total. `...` are more fields and their values. Its members are released next.
local function open_batch(batch, ...)
  local total_text = whole(batch.total)
  change_batch("HSET", batch.id, "state", "running", "token", batch.token, "created_at", exact(now()),
    "total", total_text, "positions", total_text, "pending", total_text,
    "succeeded", "0", "failed", "0", "skipped", "0", ...)
  call_if_right_type("ZADD", $OPEN_BATCHES, exact(now()), batch.id)
  call_if_right_type("ZREM", $ENDED_BATCHES, batch.id)
end
