-- A batch counts a member's ending only as it takes that member from its set, so none counts twice. Members that are
-- not yet enqueued wait as entries on a list that a token names, and count as pending from the start.
-- An entry is a job's EnqueueOptions, jid, position, text and text if rejected, with \31 between them. The options
-- leave out the next two, so that most members have the same.
-- An inner batch stands in its outer one's set as a newline and its id, and then its callback takes that place.
-- A member that is a duplicate stands there as duplicates.lua describes.
local base = require("base")
local call, call_if_right_type, exact, whole, now = base.call, base.call_if_right_type, base.exact, base.whole, base.now
local batches = {}

local RECORD_SECONDS = 86400
batches.RESULTS_PER_KEY = 1000

-- The fields that each member needs, read once in a script. Every write to them updates or drops this copy.
local known = {}
function batches.about(id)
  if not known[id] then
    local state, token, step, is_broken, drops_as, result_ttl =
      unpack(call("HMGET", $BATCH .. id, "state", "token", "step", "broken", "drops_as", "result_ttl"))
    known[id] = { key = $BATCH .. id, members_key = $MEMBERS .. id, state = state, token = token, step = step,
      is_broken = is_broken, drops_as = drops_as, result_ttl = tonumber(result_ttl or "") }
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

-- The field of the batch that counts the results in that key, by which a reader knows that it has them all.
function batches.count_field(position)
  return "results:" .. whole(math.floor(position / batches.RESULTS_PER_KEY))
end

-- The results are of use only together, so they all last for the shortest result_ttl among them.
-- The members that end together mostly share a key and their details, and building those is slow.
local function store_result(batch, position, details, value)
  if value == $UNKEPT_RESULT then
    batch.has_unkept = batch.has_unkept or call("HSETNX", batch.key, "unkept", details.name)
    return
  end
  local thousand = math.floor(position / batches.RESULTS_PER_KEY)
  if thousand ~= batch.thousand or details ~= batch.details then
    batch.thousand, batch.details, batch.count_field = thousand, details, batches.count_field(position)
    batch.results_key, batch.head = batches.results_key(batch.token, position), cjson.encode(details.name) .. "\n"
    if details.ttl and details.ttl < (batch.result_ttl or math.huge) then
      batch.result_ttl = details.ttl
      call("HSET", batch.key, "result_ttl", exact(details.ttl))
    end
  end
  call("HSET", batch.results_key, whole(position), batch.head .. value)
  redis.call("HINCRBY", batch.key, batch.count_field, "1")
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

-- Returns "in" and its jid, "duplicate" and the jid that keeps it out, "skipped" or "failed".
-- Nobody is there to hear of an error, so the job is then buried.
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
  return owner == "" and "in" or "duplicate", owner == "" and jid or owner
end

-- Returns whether the results are to be kept for a job: the callback, or the job that has kept the callback out.
local function keeps_results(waiter, outcome, jid)
  local original = outcome == "duplicate" and require("duplicates").unfinished(jid)
  if original then
    require("duplicates").wait_for(original, waiter)
  end
  return outcome == "in" or original
end

local function ending_of(jid)
  local result = call("GET", $RESULT .. jid)
  base.spend(result or "")
  return call("HEXISTS", $RECORDS, jid) == 1 and "dead" or result and string.match(result, '^%["(%a+)"')
end

-- The member at that position takes the outcome of the job with this jid. It is skipped if the batch waits for that
-- job already, or if the job has ended and is not known to have failed. A cancelled one may have been discarded.
local function take_outcome_of(id, position, jid)
  local duplicates = require("duplicates")
  local original = duplicates.unfinished(jid)
  if original and not call("ZSCORE", $MEMBERS .. id, jid) then
    return call("ZADD", $MEMBERS .. id, whole(position), duplicates.wait_for(original, { "member", id }))
  end
  local ending = not original and ending_of(jid)
  if ending == "dead" or ending == "expired" then
    batches.count_ending(id, position, "failed")
  else
    batches.count_ending(id, position, "skipped", ending ~= "cancelled")
  end
end

-- For a member that has been replaced by the job with this record.
function batches.follow(id, jid, newest)
  local position = call("ZSCORE", $MEMBERS .. id, jid)
  if position then
    call("ZREM", $MEMBERS .. id, jid)
    if about(id).drops_as == "failed" then -- The batch is being cancelled.
      return batches.count_ending(id, position, "failed")
    end
    take_outcome_of(id, position, newest.jid)
  end
end

-- With `callback_waiter` the job is an inner batch's callback, and this returns whether that waiter will be woken.
function batches.add_member(id, position, entry, callback_waiter)
  local waiters = callback_waiter and { callback_waiter, { "member", id } } or { { "member", id } }
  local _, jid = batches.split_entry(entry)
  local outcome, drops_as = "duplicate", about(id).drops_as
  if drops_as or not call("ZSCORE", $MEMBERS .. id, jid) then -- A member may have ended, and have yet to be counted.
    outcome, jid = batches.enqueue_entry(entry, waiters, drops_as)
  end
  local is_kept = callback_waiter and keeps_results(callback_waiter, outcome, jid)
  if outcome == "in" then
    call("ZADD", $MEMBERS .. id, whole(position), jid)
  elseif outcome == "duplicate" then
    take_outcome_of(id, position, jid)
  else
    batches.count_ending(id, position, outcome)
  end
  return is_kept
end

-- The keys of the results of a batch that has ended, and how long they last; or nil. An id can be used again, so a
-- `token` says which batch is meant.
local function results_if_ended(id, token)
  local state, own_token, positions, ttl =
    unpack(call("HMGET", $BATCH .. id, "state", "token", "positions", "result_ttl"))
  if state and state ~= "running" and own_token == (token or own_token) then
    local keys = {}
    for position = 0, positions - 1, batches.RESULTS_PER_KEY do
      keys[#keys + 1] = batches.results_key(own_token, position)
    end
    return keys, tonumber(ttl or RECORD_SECONDS)
  end
end

-- From now the results last for their result_ttl, and the record for that or a day, whichever is longer.
function batches.let_lapse(id, token)
  local keys, ttl = results_if_ended(id, token)
  if keys then
    call("PEXPIRE", $BATCH .. id, base.milliseconds(math.max(ttl, RECORD_SECONDS)))
    for _, key in ipairs(keys) do
      call("PEXPIRE", key, base.milliseconds(ttl))
    end
  end
end

-- For a batch whose dead callback is to run again.
function batches.keep(id, token)
  local keys = results_if_ended(id, token)
  if keys then
    call("PERSIST", $BATCH .. id)
    for _, key in ipairs(keys) do
      call("PERSIST", key)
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
    local waiter = { "callback", id, about(id).token }
    if outer and batches.add_member(outer, position, callback, waiter)
      or not outer and keeps_results(waiter, batches.enqueue_entry(callback, { waiter })) then
      return -- The record and the results last until the callback has ended.
    end
  elseif outer then
    batches.count_ending(outer, position, "failed")
  end
  batches.let_lapse(id)
end

function batches.next_position(id)
  return call("HINCRBY", $BATCH .. id, "positions", "1") - 1
end

local skipped_steps = 0

-- A chain's next step goes when nothing else of the chain is out. `step` is the position of the last step to go, so
-- each comes after what the step before it added. The work "step ID" goes on after a long row of skipped steps.
function batches.continue_chain(id, pending)
  local list = $UNRELEASED .. about(id).token
  if pending ~= call("LLEN", list) then
    return
  elseif not about(id).is_broken then
    if skipped_steps >= $JOBS_PER_SCRIPT or skipped_steps > 0 and base.budget <= 0 then
      return batches.leave_work("step " .. id)
    end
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

-- A step that is skipped ends its chain, unless its work `is_done` by another job.
function batches.count_ending(id, position, count_as, is_done)
  local batch = about(id)
  if batch.state ~= "running" then -- Someone has deleted its record.
    return
  end
  redis.call("HINCRBY", batch.key, count_as, "1")
  local pending = redis.call("HINCRBY", batch.key, "pending", "-1")
  if pending == 0 then
    batches.finish(id)
  elseif batch.step then
    if is_done then
      skipped_steps = skipped_steps + 1
    elseif count_as == "failed" or count_as == "skipped" and whole(position) == batch.step then
      change("HSET", id, "broken", "1")
    end
    batches.continue_chain(id, pending)
  end
end

-- `ending` is as in endings.lua. A success also has the `details` of the job's record.
function batches.end_member(id, jid, ending)
  local batch = about(id)
  local position = call("ZSCORE", batch.members_key, jid)
  if position then
    redis.call("ZREM", batch.members_key, jid)
    local has_succeeded = ending.status == "succeeded"
    if has_succeeded and ending.value ~= "" and batch.token then
      store_result(batch, position, ending.details, ending.value)
    end
    batches.count_ending(id, position, ending.is_skipped and "skipped" or has_succeeded and "succeeded" or "failed")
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
