-- uses: endings limits peek status
-- A move is an Instructions of moves.py. Three arguments go with each: the job's text, its new text or "", and
-- its result or why it has none.
local GONE, MOVED, LOCKED = 0, 1, 2

local function add(move, text)
  if move.to == "front" or move.to == "back" then
    return push(move.queue, text, move.to == "front")
  elseif move.to == "waiting" then
    return park(move.wait, move.queue, text)
  elseif move.to ~= "nowhere" then
    local sets = { schedule = $SCHEDULE, retry = $RETRY, dead = $DEAD }
    return add_to_set(sets[move.to], now() + (move.delay or 0), text)
  end
end

-- The job is added before it is removed, so an add that fails loses nothing.
local function make_move(source, move, old, new, value)
  if move.to ~= "nowhere" and not holds(source, old) then
    return GONE
  end
  local holder = move.relock and lock_holder(move.relock.unique_digest)
  -- A retry by hand lets no duplicate in. One that reschedules asks for the lock when it starts.
  if source.kind == "dead" and holder and holder ~= move.jid and move.relock.on_conflict ~= "reschedule" then
    return LOCKED
  end
  local text = new == "" and old or new
  local place = add(move, text)
  if not remove(source, old) then
    return GONE
  end
  if move.result_ttl then -- Its producer may not have known that it is tracked.
    track(move.jid, move.name, move.result_ttl, move.status)
  elseif move.to == "dead" and not move.jid then -- Python cannot read it, but a fetch may have admitted it.
    local job = peek_past_arguments(old)
    move.jid, move.status = job and job.jid, job and "dead"
  end
  if move.to == "dead" or move.to == "nowhere" then
    end_job(move, value)
    return MOVED
  end
  if move.relock and not holder then
    take_lock(move.relock, move.jid, move.name, move.locked_since)
  end
  stamp(place, text)
  if move.status then
    set_status(move.jid, move.status)
  end
  if move.wait then
    wake(move.wait.limit.id, 1) -- Room may have opened since the job was turned away.
  end
  return MOVED
end

-- The moves' arguments start at ARGV[first].
local function make_moves(source, moves, first)
  local answers = {}
  for position, move in ipairs(moves) do
    local at = first + 3 * (position - 1)
    answers[position] = make_move(source, move, ARGV[at], ARGV[at + 1], ARGV[at + 2])
  end
  return answers
end

-- Return what is left on a working list to the front of its queue, in order.
local function give_back(list, queue, may_be_admitted)
  local home = { kind = "queue", key = $QUEUE .. queue }
  redis.call("SADD", $QUEUES, queue)
  for _ = 1, redis.call("LLEN", list) do
    local text = redis.call("LMOVE", list, home.key, "LEFT", "RIGHT")
    local job = may_be_admitted and peek_past_arguments(text)
    stamp(home, text)
    if job then
      set_status(job.jid, "queued")
    end
  end
end
