-- A batch counts a member's ending only as it takes that member from its set, so none counts twice. Members that are
-- not yet enqueued wait as entries on a list that a token names, and count as pending from the start.
-- An entry is a job's EnqueueOptions, jid, position, text and text if rejected, with \31 between them. The options
-- leave out the next two, so that most members have the same.
-- An inner batch stands in its outer one's set as a newline and its id, and then its callback takes that place.
local base = require("base")
local call, call_if_right_type, exact, whole, now = base.call, base.call_if_right_type, base.exact, base.whole, base.now
local batches = {}

local RECORD_SECONDS = 86400
batches.RESULTS_PER_KEY = 1000

-- The fields that each member needs, read once in a script. All writes to them go through `change`.
local known = {}
function batches.about(id)
  if not known[id] then
    local state, token, step, is_broken, drops_as =
      unpack(call("HMGET", $BATCH .. id, "state", "token", "step", "broken", "drops_as"))
    known[id] = { key = $BATCH .. id, members_key = $MEMBERS .. id, state = state, token = token, step = step,
      is_broken = is_broken, drops_as = drops_as }
  end
  return known[id]
end

function batches.change(command, id, ...)
  known[id] = nil
  call(command, $BATCH .. id, ...)
end

local about, change = batches.about, batches.change

function batches.results_key(token, position)
  return $RESULTS .. token .. ":" .. whole(math.floor(position / batches.RESULTS_PER_KEY))
end

-- The members that end together mostly share a key and a name, and building those is slow.
local function store_result(batch, position, name, value)
  local thousand = math.floor(position / batches.RESULTS_PER_KEY)
  if thousand ~= batch.thousand or name ~= batch.name then
    batch.thousand, batch.name = thousand, name
    batch.results_key, batch.head = batches.results_key(batch.token, position), cjson.encode(name) .. "\n"
  end
  call("HSET", batch.results_key, whole(position), batch.head .. value)
end

-- Work is the name of something that takes many steps. Any housekeeper goes on with it once it is due.
batches.work_left, batches.work_due_in = {}, 0
function batches.leave_work(work)
  table.insert(batches.work_left, work)
  call("ZADD", $BATCH_WORK, exact(now() + batches.work_due_in), work)
end

local released = 0 -- Members are enqueued a microsecond apart, which keeps their order among a limit's waiters.
function batches.with_enqueued_at(open_text)
  released = released + 1
  return open_text .. string.format(',"enqueued_at":%.6f}', now() + (released - 1) / 1e6)
end

-- The text is `open`: it lacks its closing brace. The last value is where that part of the entry ends.
function batches.split_entry(entry)
  local find, sub = string.find, string.sub
  local first = find(entry, "\31", 1, true)
  local second = find(entry, "\31", first + 1, true)
  local third = find(entry, "\31", second + 1, true)
  local fourth = find(entry, "\31", third + 1, true)
  return sub(entry, 1, first - 1), sub(entry, first + 1, second - 1), sub(entry, second + 1, third - 1),
    sub(entry, third + 1, fourth - 2), fourth
end

-- Returns "in", "skipped" or "failed". Nobody is there to hear of an error, so the job is then buried.
function batches.enqueue_entry(entry, waiters, drops_as)
  local options_text, jid, _, open_text, last = batches.split_entry(entry)
  local options, endings = cjson.decode(options_text), require("endings")
  local text = (options.at or options.delay) and open_text .. "}" or batches.with_enqueued_at(open_text)
  if drops_as then
    local ending = { status = "cancelled", queue = options.queue, finish_hooks = options.finish_hooks }
    endings.enqueue_hook_job(require("payloads").job(text), text, ending)
    return drops_as
  end
  options.jid, options.waiters = jid, waiters
  local rejected = string.sub(entry, last + 1)
  local ok, owner = base.try(require("enqueueing").add, options, text, rejected, require("places").push)
  if not ok then
    endings.set_aside(text, "it could not be enqueued: " .. owner, function() end)
    return "failed"
  elseif owner ~= "" and waiters and waiters[1][1] == "callback" then
    local what = "was not enqueued as a batch's callback: it is a duplicate of jid=" .. owner
    base.report(endings.remember_bad_job(text, what))
  end
  return owner == "" and "in" or "skipped", jid
end

local count_ending

-- Returns whether the job is in. `other_waiter` is woken before the batch is.
function batches.add_member(id, position, entry, other_waiter)
  local waiters = other_waiter and { other_waiter, { "member", id } } or { { "member", id } }
  local count_as, jid = batches.enqueue_entry(entry, waiters, about(id).drops_as)
  if count_as == "in" then
    call("ZADD", $MEMBERS .. id, whole(position), jid)
  else
    count_ending(id, position, count_as)
  end
  return count_as == "in"
end

-- The record and the results last for a day from now, if the batch has ended.
function batches.let_lapse(id)
  local state, token, positions = unpack(call("HMGET", $BATCH .. id, "state", "token", "positions"))
  if state and state ~= "running" then
    call("EXPIRE", $BATCH .. id, whole(RECORD_SECONDS))
    for position = 0, positions - 1, batches.RESULTS_PER_KEY do
      call("EXPIRE", batches.results_key(token, position), whole(RECORD_SECONDS))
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

function batches.finish(id)
  local key = $BATCH .. id
  local is_cancelled, failed, outer, position = unpack(call("HMGET", key, "cancelled", "failed", "outer", "position"))
  local state = is_cancelled and "cancelled" or failed ~= "0" and "failed" or "succeeded"
  local callback = call("HGET", key, state == "succeeded" and "then" or "on_failure")
  change("HSET", id, "state", state, "ended_at", exact(now()))
  call("HDEL", key, "then", "on_failure")
  list_as_ended(id)
  if outer then
    call("ZREM", $MEMBERS .. outer, "\n" .. id)
  end
  if callback then
    local waiter = { "callback", id }
    if outer and batches.add_member(outer, position, callback, waiter)
      or not outer and batches.enqueue_entry(callback, { waiter }) == "in" then
      return -- The record and the results last until the callback has ended.
    end
  elseif outer then
    count_ending(outer, position, "failed")
  end
  batches.let_lapse(id)
end

function batches.next_position(id)
  return call("HINCRBY", $BATCH .. id, "positions", "1") - 1
end

-- A chain's next step goes when nothing else of the chain is out. `step` is the position of the last step to go, so
-- each comes after what the step before it added.
function batches.continue_chain(id, pending)
  local list = $UNRELEASED .. about(id).token
  if pending ~= call("LLEN", list) then
    return
  elseif not about(id).is_broken then
    local position = batches.next_position(id)
    change("HSET", id, "step", whole(position))
    return batches.add_member(id, position, call("RPOP", list))
  end
  change("HDEL", id, "step") -- After a step that did not succeed, the rest are dropped.
  change("HSET", id, "drops_as", "skipped")
  for _ = 1, pending do
    if base.budget <= 0 then
      return batches.leave_work(about(id).token .. " " .. id)
    end
    local entry = call("RPOP", list)
    base.spend(entry)
    batches.add_member(id, batches.next_position(id), entry)
  end
end

function count_ending(id, position, count_as)
  local batch = about(id)
  if batch.state ~= "running" then -- Someone has deleted its record.
    return
  end
  redis.call("HINCRBY", batch.key, count_as, "1")
  local pending = redis.call("HINCRBY", batch.key, "pending", "-1")
  if pending == 0 then
    batches.finish(id)
  elseif batch.step then
    if count_as == "failed" or count_as == "skipped" and whole(position) == batch.step then
      change("HSET", id, "broken", "1")
    end
    batches.continue_chain(id, pending)
  end
end

-- `ending` is as in endings.lua.
function batches.end_member(id, jid, name, ending)
  local batch = about(id)
  local position = call("ZSCORE", batch.members_key, jid)
  if position then
    redis.call("ZREM", batch.members_key, jid)
    local has_succeeded = ending.status == "succeeded"
    if has_succeeded and ending.value ~= "" and batch.token then
      store_result(batch, position, name, ending.value)
    end
    count_ending(id, position, ending.is_skipped and "skipped" or has_succeeded and "succeeded" or "failed")
  end
end

-- `batch` has its id, token and total. `...` are more fields and their values. Its members are released next.
function batches.open(batch, ...)
  local total_text = whole(batch.total)
  change("HSET", batch.id, "state", "running", "token", batch.token, "created_at", exact(now()),
    "total", total_text, "positions", total_text, "pending", total_text,
    "succeeded", "0", "failed", "0", "skipped", "0", ...)
  call_if_right_type("ZADD", $OPEN_BATCHES, exact(now()), batch.id)
  call_if_right_type("ZREM", $ENDED_BATCHES, batch.id)
end

return batches
