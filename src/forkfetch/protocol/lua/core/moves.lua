-- Moving a job that is in Redis already. A move is an Instructions of moves.py, and its answer is an Answer.
local base, payloads, places = require("base"), require("payloads"), require("places")
local records, endings, waiters = require("records"), require("endings"), require("waiters")
local call = base.call
local moves = {}

local GONE, MOVED, LOCKED, IN_DOUBT, SET_ASIDE, CANCELLED, REPLACED = 0, 1, 2, 3, 4, 5, 6
moves.GONE, moves.MOVED, moves.CANCELLED = GONE, MOVED, CANCELLED

local function end_instead(source, text, job, record, ending, answer)
  if not places.remove(source, text) then
    return GONE
  end
  ending.status, ending.queue = "cancelled", source.queue
  endings.end_job(job, record, text, ending)
  return answer
end

-- A job that was cancelled or replaced leaves wherever it would move or start. Returns the answer, or else nil.
function moves.drop_if_ended(source, text, job, record, would_run_again)
  if not record and records.has_tombstone(job) then
    if places.remove(source, text) then
      records.remove_tombstone(job)
    end
    return GONE
  elseif job.jid and endings.is_cancelling(job.jid) then
    return end_instead(source, text, job, record, { value = "it was cancelled" }, CANCELLED)
  end
  local newer = would_run_again and record and records.details(record).replaced_by
  if newer then
    local ending = { value = "it was replaced by " .. newer, replaced = { by = newer, lock = record.lock } }
    return end_instead(source, text, job, record, ending, REPLACED)
  end
end

-- Ended jobs come in rows, so those at a queue's front go without being fetched. Returns whether there may be more.
function moves.drop_ended_at_front(queue)
  while base.budget > 0 do
    local text = records.any_tombstones() and base.call_if_right_type("LINDEX", queue.key, "-1")
    local job = text and payloads.header(text)
    if not records.has_tombstone(job) then
      return false
    end
    call("RPOP", queue.key)
    if queue.lane then
      require("lanes").leave(queue, 1)
    end
    records.remove_tombstone(job)
    base.spend(text)
  end
  return true
end

local function add(source, move, job, record, text)
  places.check_right_to_remove()
  if move.to == "front" or move.to == "back" then
    local keeps_turn = source.kind == "working" and not move.has_had_turn
    return places.push(places.queue(move.queue, job.lane), text, move.to == "front", keeps_turn)
  elseif move.to == "waiting" then -- A debounced job keeps the place of the calls that it has replaced.
    move.wait.since = math.min(move.wait.since, tonumber(record and records.details(record).overdue_at) or math.huge)
    return require("limits").park(move.wait, move.queue, job.lane, text)
  elseif move.to == "suspects" then -- Registered as a session, so its jobs go back to their queue if nobody runs them.
    local list = $WORKING .. move.identity .. ":" .. $SUSPECTS_SESSION .. ":" .. move.queue
    call("HSET", $LISTS .. move.identity, list, move.queue)
    call("HSET", $SESSIONS .. move.identity, $SUSPECTS_SESSION, "0 0 ")
    call("LPUSH", list, text)
    return { kind = "suspects", key = list, queue = move.queue }
  end
  return places.add_to_set(move.to, base.now() + (move.delay or 0), text)
end

-- Adding a job to the set that it is in has only changed its score.
local function take_out(source, old, text, place)
  return place and place.key == source.key and text == old and source.kind ~= "queue" or places.remove(source, old)
end

-- The job has gone, perhaps by an earlier try of this very move. Only a sorted set can say so at once.
local function answer_if_gone(move, new)
  if not move.is_repeat then
    return GONE
  end
  local key = ({ schedule = $SCHEDULE, retry = $RETRY, dead = $DEAD })[move.to]
  return key and new ~= "" and base.call_if_right_type("ZSCORE", key, new) and MOVED or IN_DOUBT
end

local has_left -- Whether the job of the move that is being made has left its source.

local function make(source, move, old, new, value)
  local job = payloads.header(old) or { token = "", jid = move.jid, name = move.name }
  local record, is_ending = records.of(job), move.to == "dead" or move.to == "nowhere"
  local dropped = move.status ~= "succeeded" and moves.drop_if_ended(source, old, job, record, not is_ending)
  if dropped then
    return dropped
  elseif move.adds and call("LLEN", $UNRELEASED .. move.adds.token) ~= move.adds.entries then -- Redis has lost them.
    return make(source, { to = "front", jid = move.jid, name = move.name, queue = source.queue }, old, "", "")
  elseif move.to ~= "nowhere" and not places.holds(source, old) then
    return answer_if_gone(move, new)
  end
  local owner = move.relock and require("locks").owner(move.relock.lock.unique_digest)
  -- A retry by hand lets no duplicate in. A job that reschedules asks for the lock when it starts.
  if source.kind == "dead" and owner and owner ~= job.jid and move.relock.lock.on_conflict ~= "reschedule" then
    return LOCKED
  end

  local text = new == "" and old or new
  local place = move.to ~= "nowhere" and add(source, move, job, record, text) or nil
  has_left = take_out(source, old, text, place)
  if not has_left then
    return answer_if_gone(move, new)
  end

  if move.is_bad then
    endings.remember_bad_job(old, "was moved to the dead set: " .. value)
  end
  record = record or move.record and records.adopt(job, text, place or source, move.record)
  if record and place then
    records.move(record, place, new ~= "" and new)
  end
  if move.error and record and records.details(record).ttl then -- For its result, however the job comes to end.
    records.change(record, { error = move.error })
  end
  if move.relock and record and not owner then
    require("locks").take(move.relock, job.jid)
  end
  local waiter = source.kind == "dead" and not is_ending and record and (records.details(record).waiters or {})[1]
  if waiter and waiter[1] == "callback" then
    require("batches").keep(waiter[2], waiter[3])
  end
  if is_ending and source.kind == "dead" then
    endings.forget_dead(old)
  elseif is_ending then
    move.value, move.queue = value, source.queue
    endings.end_job(job, record, old, move, place)
  end
  if move.to == "front" and source.kind == "working" and place.kind == "queue" and places.may_have_tickets(text) then
    require("limits").keep_place_of_returned(place, text)
  elseif move.wait then
    require("limits").wake_after_parking(move.wait.limit.id)
  end
  return MOVED
end

local function after_failure(source, move, old, new, reason)
  local text = new == "" and old or new
  if has_left then
    base.report(endings.remember_bad_job(text, "was moved, but its lock, limit or status was not updated: " .. reason))
    return MOVED
  elseif source.kind == "dead" or not places.holds(source, old) then
    error(reason, 0)
  end
  endings.set_aside(text, "it could not be moved to " .. move.to .. ": " .. reason, function(place)
    take_out(source, old, text, place)
  end)
  return SET_ASIDE
end

-- `new` is the job's new text, or "". `value` is its result, or why it has none.
function moves.make(source, move, old, new, value)
  has_left = false
  local ok, answer = base.try(make, source, move, old, new, value)
  answer = ok and answer or after_failure(source, move, old, new, answer)
  waiters.wake_all()
  return answer
end

-- Return the newest job on a working list to the front of its queue, as it is.
function moves.give_back_newest(list)
  local text = call("LINDEX", list.key, "0")
  local job = payloads.job(text)
  list.newest_first = true
  moves.make(list, { to = "front", queue = list.queue, jid = job.jid, name = job.name }, text, "", "")
end

-- For the job that was fetched last, if no worker should have to read it.
function moves.bury_oversized(list, text, max_bytes)
  local reason = string.format("its payload is %d bytes and the limit is %d. ", #text, max_bytes)
    .. "Pass a reference to the data, or raise App(max_payload_bytes=...)"
  endings.set_aside(text, reason, function()
    call("LTRIM", list, "1", "-1")
  end)
  waiters.wake_all()
end

return moves
