-- uses: endings limits status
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
  if not holds(source, old) then
    return GONE
  end
  local holder = move.relock and lock_holder(move.relock.unique_digest)
  -- A retry by hand lets no duplicate in. One that reschedules asks for the lock when it starts.
  if source.kind == "dead" and holder and holder ~= move.jid and move.relock.on_conflict ~= "reschedule" then
    return LOCKED
  end
  local text = new == "" and old or new
  local place = add(move, text)
  remove(source, old)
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
