-- Move jobs, each with all that goes with it: its lock, its permits and its status.
-- ARGV[1]    a guard as JSON (see moves.py); nothing moves unless it holds
-- ARGV[2..]  for each job: its instructions as JSON, its text, its new text or "", its result or ""
-- Returns    for each job, 1 if it moved and 0 if it was not there
-- Invariant  a job is added before it is removed, so an add that fails loses nothing
-- uses: limits locks status
local SETS = { schedule = $SCHEDULE, retry = $RETRY, dead = $DEAD }

local function allowed(guard)
  if guard.silent and redis.call("EXISTS", guard.silent) == 1 then
    return false
  end
  return not guard.session
    or redis.call("HGET", $SESSIONS .. guard.identity, guard.session) == guard.fetch_number
      and redis.call("LLEN", guard.list) == guard.length
end

local function add(move, text)
  if move.to == "front" or move.to == "back" then
    return push(move.queue, text, move.to == "front")
  elseif move.to == "waiting" then
    return park(move.limit, move.queue, move.since, text)
  elseif move.to ~= "nowhere" then
    return add_to_set(SETS[move.to], now() + (move.delay or 0), text)
  end
end

local function apply(move, old, new, value)
  if not holds(move.source, old) then
    return 0
  end
  if move.frees_permits then
    release_permits(move.source.key) -- First, so that an interrupted job lands ahead of the waiter woken.
  end
  local place = add(move, new)
  remove(move.source, old)
  if move.unlock then
    release_lock(move.unlock, move.jid)
  elseif move.relock and not lock_holder(move.relock) then
    take_lock(move.relock, move.jid, move.name)
  end
  if place and move.to ~= "dead" then
    stamp(place, new)
  end
  if move.status then
    set_status(move.jid, move.status, value)
  end
  if move.limit then
    wake(move.limit.id, 1) -- Room may have opened since the job was turned away.
  end
  return 1
end

allow_writes_when_full()
local open, moved = allowed(cjson.decode(ARGV[1])), {}
for at = 2, #ARGV, 4 do
  local old, new = ARGV[at + 1], ARGV[at + 2]
  moved[#moved + 1] = open and apply(cjson.decode(ARGV[at]), old, new == "" and old or new, ARGV[at + 3]) or 0
end
return moved
