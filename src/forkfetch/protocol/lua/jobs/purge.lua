-- Delete jobs that lie near each other in a queue, for one walk along it rather than one each.
-- request    source, a queue or one of its lanes; moves, from the left
-- ARGV[2..]  three for each move, as in lib/moves.lua
-- Returns    an Answer of moves.py for each of the first few
-- uses: cancelled
local request = cjson.decode(ARGV[1])
local REACH, TOMBSTONE, GONE, MOVED = 2000, "deleted by forkfetch", 0, 1

local source = request.source
local key, count = source.key, 0
allow_writes_when_full()
local first = call("LPOS", key, ARGV[2])
if not first then
  return { GONE }
end
local last = first + math.min(REACH, 16 * #request.moves + 8) - 1
for step, entry in ipairs(call("LRANGE", key, whole(first), whole(last))) do
  if entry == ARGV[2 + 3 * count] then
    call("LSET", key, whole(first + step - 1), TOMBSTONE)
    count = count + 1
  end
end
call("LREM", key, whole(count), TOMBSTONE)
call("INCRBY", $REMOVALS, whole(count))
if source.lane then
  lanes().left(source, count)
end
local answers = {}
for position = 1, count do
  local move = request.moves[position]
  answers[position] = move.jid and cancelled_as(move.jid, move.nonce) == WITHDRAWN and GONE or MOVED
  if answers[position] == GONE then
    call("ZREM", $WITHDRAWN, mark_of(move.jid, move.nonce))
  else
    move.queue = source.queue
    end_job(move, ARGV[1 + 3 * position], ARGV[3 * position - 1])
  end
end
return answers
