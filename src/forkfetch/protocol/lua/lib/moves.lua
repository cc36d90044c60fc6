-- uses: endings limits peek
-- A move is an Instructions of moves.py. Three arguments go with each: the job's text, its new text or "", and
-- its result or why it has none.
local GONE, MOVED, LOCKED, SET_ASIDE, CANCELLED, REPLACED = 0, 1, 2, 4, 5, 6

-- What few moves need, defined when one does.
local unusual_functions
local function unusual()
  if not unusual_functions then
    -- uses: cancelled dead_jobs set_aside
    unusual_functions = { CANCELLING = CANCELLING, drop_if_cancelled = drop_if_cancelled, set_aside = set_aside,
      forget_dead_job = forget_dead_job, set_aside_oversized = set_aside_oversized,
      turn_away_cancelled = turn_away_cancelled }
  end
  return unusual_functions
end

local function add(source, move, text)
  if move.to == "front" or move.to == "back" then
    return push(move.queue, text, move.to == "front", nil, source.kind == "working" and not move.has_had_turn)
  elseif move.to == "waiting" then
    check_right_to_remove()
    return park(move.wait, move.queue, text)
  elseif move.to == "suspects" then -- Registered as a session, so its jobs go back to their queue if nobody runs them.
    check_right_to_remove()
    local list = $WORKING .. move.identity .. ":" .. $SUSPECTS_SESSION .. ":" .. move.queue
    call("HSET", $LISTS .. move.identity, list, move.queue)
    call("HSET", $SESSIONS .. move.identity, $SUSPECTS_SESSION, "0 0 ")
    call("LPUSH", list, text)
    return { kind = "working", key = list }
  elseif move.to ~= "nowhere" then
    check_right_to_remove()
    local sets = { schedule = $SCHEDULE, retry = $RETRY, dead = $DEAD }
    return add_to_set(sets[move.to], now() + (move.delay or 0), text)
  end
end

-- Adding a job to the set that it is in has only changed its score.
local function take_out(source, old, text, added_to)
  return added_to == source.key and text == old and source.kind ~= "queue" or remove(source, old)
end

local has_left -- The job of the move that is being made.

-- The job is added before it is removed, so an add that fails loses nothing.
local function make_move(source, move, old, new, value)
  if move.status and move.status ~= "succeeded" and any_cancelled() then
    local dropped = unusual().drop_if_cancelled(source, old, move.jid, move.nonce)
    if dropped then
      return dropped == unusual().CANCELLING and CANCELLED or GONE
    end
  end
  if move.adds and call("LLEN", $UNRELEASED .. move.adds.token) ~= move.adds.entries then -- Redis has lost them.
    return make_move(source, { to = "front", jid = move.jid, queue = source.queue, status = "queued" }, old, "", "")
  end
  if move.to ~= "nowhere" and not holds(source, old) then
    return GONE
  end
  local holder = move.relock and lock_holder(move.relock.unique_digest)
  -- A retry by hand lets no duplicate in. One that reschedules asks for the lock when it starts.
  if source.kind == "dead" and holder and holder ~= move.jid and move.relock.on_conflict ~= "reschedule" then
    return LOCKED
  end
  if move.relock and move.relock.debounce and holder and holder ~= move.jid then -- Or old arguments could run last.
    local ending = { to = "nowhere", jid = move.jid, status = "cancelled", is_skipped = true, heard = move.heard }
    make_move(source, ending, old, "", "it was replaced by " .. holder)
    return REPLACED
  elseif move.wait and move.relock and move.relock.max_wait then -- It keeps the place of those that it has replaced.
    local overdue_at = tonumber(call("HGET", $LOCK .. move.relock.unique_digest, "overdue_at"))
    move.wait.since = math.min(move.wait.since, overdue_at or math.huge)
  end
  -- Among lanes, room that has opened is for a waiter that is on its way, and waking another would take its turn.
  local has_company = move.wait and call("EXISTS", $WAITING_TURNS .. move.wait.limit.id) == 1
  local text = new == "" and old or new
  local place = add(source, move, text)
  has_left = take_out(source, old, text, place and place.key)
  if not has_left then
    return GONE
  end
  if move.is_bad then
    remember_bad_job(old, "was moved to the dead set: " .. value)
  end
  if move.record_ttl then -- Its producer may not have known that it is tracked.
    track(move.jid, move.name, move.record_ttl, move.status)
  elseif move.to == "dead" and not move.jid then -- Python cannot read it, but a fetch may have admitted it.
    local job = peek_past_arguments(old)
    move.jid, move.status = job and job.jid, job and "dead"
  end
  if move.to == "dead" then
    follow(place, text, move.jid)
  elseif move.to == "nowhere" and source.kind == "dead" then
    unusual().forget_dead_job(old)
  elseif move.adds then
    load_workflows()
    take_additions(move.adds)
  end
  if move.to == "dead" or move.to == "nowhere" then
    move.queue = source.queue
    end_job(move, value, old)
    if move.woken_by then
      wake(move.woken_by, 1) -- It leaves unused the room that it was woken for.
    end
    return MOVED
  end
  if move.relock and not holder then
    take_lock(move.relock, move.jid, move.name, text, move.locked_since)
  end
  stamp(place, text, move.jid)
  if move.status then
    set_status(move.jid, place.key == $SCHEDULE and "scheduled" or move.status)
  end
  if move.wait and not has_company then
    wake(move.wait.limit.id, 1) -- Room may have opened since the job was turned away.
  end
  return MOVED
end

local function after_failure(source, move, old, new, reason)
  local text = new == "" and old or new
  if has_left then
    report(remember_bad_job(text, "was moved, but its lock, limit or status was not updated: " .. reason))
    return MOVED
  elseif source.kind == "dead" or not holds(source, old) then
    error(reason, 0)
  end
  unusual().set_aside(text, move.jid, "it could not be moved to " .. move.to .. ": " .. reason, function(added_to)
    take_out(source, old, text, added_to)
  end)
  return SET_ASIDE
end

-- The moves' arguments start at ARGV[first].
local function make_moves(source, moves, first)
  local answers = {}
  for position, move in ipairs(moves) do
    local at = first + 3 * (position - 1)
    has_left = false
    local ok, answer = pcall(make_move, source, move, ARGV[at], ARGV[at + 1], ARGV[at + 2])
    answers[position] = ok and answer or after_failure(source, move, ARGV[at], ARGV[at + 1], unless_forbidden(answer))
  end
  return answers
end
