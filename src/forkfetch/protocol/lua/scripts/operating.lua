-- The changes that only an operator makes.
local base = require("base")
local call, call_if_right_type, exact, whole, now = base.call, base.call_if_right_type, base.exact, base.whole, base.now

-- Pause or resume a queue, even on a full Redis.
-- request  queue, paused
-- Returns  1, or 0 if it already was so
function scripts.set_paused(request)
  base.allow_writes_when_full()
  if request.paused then -- A waiter that was just woken into this queue will not come for its room.
    for _, id in ipairs(call("ZRANGE", $LIMITS, "0", "999")) do
      call("ZADD", $LIMITS, "XX", "LT", exact(now()), id)
    end
  end
  return (call(request.paused and "SADD" or "SREM", $PAUSED, request.queue))
end

-- Delete jobs that lie near each other in a queue, for one walk along it rather than one each.
-- request    source, a queue or one of its lanes; moves, from the left
-- ARGV[2..]  three for each move, as moves.lua takes them
-- Returns    an Answer of moves.py for each of the first few
function scripts.purge(request)
  local REACH, DELETED, GONE, MOVED = 2000, "deleted by forkfetch", 0, 1
  local records, source, count, answers = require("records"), request.source, 0, {}
  base.allow_writes_when_full()
  local first = call("LPOS", source.key, ARGV[2])
  if not first then
    return { GONE }
  end
  local last = first + math.min(REACH, 16 * #request.moves + 8) - 1
  for step, entry in ipairs(call("LRANGE", source.key, whole(first), whole(last))) do
    if entry == ARGV[2 + 3 * count] then
      call("LSET", source.key, whole(first + step - 1), DELETED)
      count = count + 1
    end
  end
  call("LREM", source.key, whole(count), DELETED)
  require("places").count_removals(source, count)
  for position = 1, count do
    local move, text = request.moves[position], ARGV[3 * position - 1]
    local job = require("payloads").header(text) or { token = "", jid = move.jid, name = move.name }
    answers[position] = records.has_tombstone(job) and GONE or MOVED
    if answers[position] == GONE then
      records.remove_tombstone(job)
    else
      move.value, move.queue = ARGV[3 * position + 1], source.queue
      require("endings").end_job(job, records.of(job), text, move)
      require("waiters").wake_all()
    end
  end
  return answers
end

-- Drop some of the ended jobs at a queue's front, as a worker would.
-- request  source, a queue or one of its lanes
-- Returns  1 if there may be more
function scripts.drop_ended(request)
  base.allow_writes_when_full()
  return require("moves").drop_ended_at_front(request.source) and 1 or 0
end

-- Free locks by hand, unless another job has taken them since they were listed.
-- request  locks, each a digest and a jid
-- Returns  how many it freed
function scripts.break_locks(request)
  local freed = 0
  base.allow_writes_when_full()
  for _, lock in ipairs(request.locks) do
    freed = freed + (require("locks").free(lock.digest, lock.jid) and 1 or 0)
  end
  return freed
end

-- Write the record of an operator's change. A full Redis allows this, since deleting jobs is how to make room.
-- request  id, seconds; message, state and owner, which is refused if the change has another; claims, to begin it
-- ARGV[2]  the jobs that a question has counted
-- Returns  with `claims`, nil if it had begun, else a list of those jobs, which are then forgotten
function scripts.note_change(request)
  local key, chosen = $CHANGE .. request.id, false
  base.allow_writes_when_full()
  local owner = request.owner and call("HGET", key, "owner")
  if owner and (request.claims or owner ~= request.owner) then
    return false
  end
  if request.claims then
    chosen = call("HGET", key, "chosen")
    call("HDEL", key, "chosen")
  end
  if ARGV[2] then
    call("HSET", key, "chosen", ARGV[2])
  else
    call("HSET", key, "state", request.state, "message", request.message, "owner", request.owner, "at", exact(now()))
  end
  call("EXPIRE", key, whole(request.seconds))
  return { chosen }
end
