-- Opening a batch, releasing or cancelling its members, and reading its results.
local base, batches, room = require("base"), require("batches"), require("room")
local call, exact, whole = base.call, base.exact, base.whole

local FILL_SECONDS, FEW_MEMBERS = "3600", 1000

local function answer(value)
  require("waiters").wake_all()
  return { { value, batches.work_left }, base.problems }
end

-- Put entries on a list that lapses and, with the last of them, open their batch.
-- request    a Fill of batches.py
-- ARGV[2..]  the callbacks' entries, if any; then at most 1,000 members' entries
-- Returns    "done", "taken" if a batch has that id, or "lapsed"; the work left; then the problems
-- Invariant  no member is enqueued before the step that counts them all
function scripts.fill(request)
  local list, fields, first = $UNRELEASED .. request.token, request.is_chain and { "is_chain", "1" } or {}, 2
  if call("PTTL", list) == -1 or call("HGET", $BATCH .. request.id, "token") == request.token then
    return answer("done") -- It is a repeat, or late: these entries count already.
  elseif call("EXISTS", $BATCH .. request.id) == 1 then
    call("EXPIRE", list, "1")
    return answer("taken")
  end
  room.use_allowance(room.FOR_NEW_JOBS)
  for _, kind in ipairs({ "then", "on_failure" }) do
    if request[kind .. "_name"] then
      for _, part in ipairs({ kind, ARGV[first], kind .. "_name", request[kind .. "_name"] }) do
        fields[#fields + 1] = part
      end
      first = first + 1
    end
  end

  local length, count = call("LLEN", list), #ARGV - first + 1
  if length == request.before and count > 0 then
    call("LPUSH", list, unpack(ARGV, first))
    call("EXPIRE", list, FILL_SECONDS)
  elseif length ~= request.before + count then -- Else it is a repeat.
    return answer("lapsed")
  end

  if request.total then
    batches.open(request, unpack(fields))
    call("PERSIST", list)
    batches.work_due_in = $CALLERS_HEAD_START
    if request.total == 0 then
      batches.finish(request.id)
    elseif request.is_chain then
      call("HSET", $BATCH .. request.id, "positions", "0")
      batches.continue_chain(request.id, request.total)
    else
      require("releasing").release(request.token, request.id)
    end
  end
  return answer("done")
end

-- The work "cancel ID" goes through a batch's members, and "TOKEN ID" releases a list's entries.
local function begin_cancelling(id)
  local batch = batches.about(id)
  if batch.state ~= "running" then
    return false
  end
  batches.change("HSET", id, "cancelled", "1", "drops_as", "failed")
  batches.change("HDEL", id, "step")
  batches.leave_work("cancel " .. id)
  if call("EXISTS", $UNRELEASED .. batch.token) == 1 then
    batches.leave_work(batch.token .. " " .. id)
  end
  return true
end

-- A member that is a duplicate has no record under its name here, so the job that it waits for is left alone.
local function cancel_member(id, jid)
  local records, endings = require("records"), require("endings")
  local record = records.read(jid)
  if record and record.state == "running" then
    return endings.note_cancelling(jid, records.place(record).key)
  elseif record and record.state ~= "dead" then
    base.try(endings.end_early, record, "it was cancelled")
    require("waiters").wake_all()
  else
    base.spend("")
  end
  batches.end_member(id, jid, { status = "cancelled" }) -- A damaged record must not keep the batch open.
end

local function cancel_some_members(id)
  local key = $BATCH .. id
  local after, is_cancelled = unpack(call("HMGET", key, "cancelled_up_to", "cancelled"))
  local members = is_cancelled
    and call("ZRANGEBYSCORE", $MEMBERS .. id, "(" .. (after or "-1"), "+inf", "WITHSCORES", "LIMIT", "0", "100") or {}
  if not members[1] then
    return call("ZREM", $BATCH_WORK, "cancel " .. id)
  end
  batches.leave_work("cancel " .. id)
  for at = 1, #members, 2 do
    if string.sub(members[at], 1, 1) == "\n" then
      begin_cancelling(string.sub(members[at], 2))
    elseif base.budget > 0 then
      cancel_member(id, members[at])
    else
      break
    end
    call("HSET", key, "cancelled_up_to", whole(members[at + 1]))
  end
end

local function go_on_with_chain(id)
  if batches.about(id).state == "running" and batches.about(id).step then
    batches.continue_chain(id, call("HGET", $BATCH .. id, "pending") + 0)
  end
end

-- Each of these leaves its work again if there is more.
local function do_other_work(kind, name)
  if kind == "step" then
    go_on_with_chain(name)
  elseif kind == "wake" then
    require("waiters").wake_duplicates(name)
  else
    require("additions").drop_list(name)
  end
end

-- One step of the work on batches.
-- request  cancel, the id of a batch to begin cancelling; or work, which the caller was left; or neither, for any due
-- Returns  whether there was anything to do, and the work left; then the problems
function scripts.advance(request)
  local now = base.now()
  batches.work_due_in = next(request) and $CALLERS_HEAD_START or 0
  if request.cancel then
    base.allow_writes_when_full()
    return answer(begin_cancelling(request.cancel) and 1 or 0)
  end
  local work = request.work or call("ZRANGEBYSCORE", $BATCH_WORK, "-inf", exact(now), "LIMIT", "0", "1")[1]
  if not (work and call("ZSCORE", $BATCH_WORK, work)) then
    return answer(0)
  end
  -- A member takes more room once it is released. So a full Redis lets out only enough to keep workers draining it.
  local token, id = string.match(work, "^(%S+) (.*)")
  if call("HEXISTS", $BATCH .. id, "drops_as") == 1 or call("ZCARD", $MEMBERS .. id) < FEW_MEMBERS then
    base.allow_writes_when_full()
  end
  local written = redis.pcall("ZADD", $BATCH_WORK, exact(now + 1), work) -- Also, a step that fails lets other work by.
  if type(written) == "table" then
    base.allow_writes_when_full()
    call("ZADD", $BATCH_WORK, exact(now + 0.05), work)
  elseif token == "cancel" then
    cancel_some_members(id)
  elseif token == "step" or token == "wake" or token == "drop" then
    call("ZREM", $BATCH_WORK, work)
    do_other_work(token, id)
  else
    require("releasing").release(token, id)
  end
  return answer(1)
end

-- Free an ended batch's results, a few keys at a time, and then its record. A full Redis allows this.
-- request  id; token, once the caller has it; first, the position to go on from
-- Returns  "deleted", "running" or "unknown"; or else the token, and the position to go on from
function scripts.delete(request)
  local MOST_KEYS, key = 10, $BATCH .. request.id
  local state, token, positions = unpack(call("HMGET", key, "state", "token", "positions"))
  if not state or token ~= (request.token or token) then
    return request.token and "deleted" or "unknown"
  elseif state == "running" then
    return "running"
  end
  base.allow_writes_when_full()
  local last = math.min(positions + 0, request.first + MOST_KEYS * batches.RESULTS_PER_KEY)
  for position = request.first, last - 1, batches.RESULTS_PER_KEY do
    call("DEL", batches.results_key(token, position))
  end
  if last < positions + 0 then
    return { token, last }
  end
  call("DEL", key)
  base.call_if_right_type("ZREM", $ENDED_BATCHES, request.id)
  return "deleted"
end

-- Read some of a batch's results, in order.
-- request  id; token, after the first read; first, the position to start at
-- Returns  "found", the token, the position to go on from or nil at the end, and the results; or "unknown"; or "gone"
--          if some results are; or "unkept" and the name of a job that returned a value and has no result_ttl
function scripts.results(request)
  local position, found, bytes = request.first, {}, 0
  local token, positions, unkept, count =
    unpack(call("HMGET", $BATCH .. request.id, "token", "positions", "unkept", batches.count_field(position)))
  if not token or token ~= (request.token or token) then
    return { request.token and "gone" or "unknown" }
  elseif unkept then
    return { "unkept", unkept }
  end
  local last = math.min(positions + 0, position - position % batches.RESULTS_PER_KEY + batches.RESULTS_PER_KEY)
  local key = batches.results_key(token, position)
  local stored = #call("HKEYS", key)
  if stored < tonumber(count or 0) then
    return { "gone" }
  end
  position = stored > 0 and position or last
  while position < last and bytes < 1048576 do
    local fields = {}
    for at = 1, math.min(bytes < 4096 * #found and #found or 1, 20, last - position) do -- Large ones go one by one.
      fields[at] = whole(position + at - 1)
    end
    for _, result in ipairs(call("HMGET", key, unpack(fields))) do
      if result then
        found[#found + 1], bytes = result, bytes + #result
      end
    end
    position = position + #fields
  end
  return { "found", token, position < positions + 0 and position, found }
end
