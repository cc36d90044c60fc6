-- Delete jobs that lie near each other in a queue, for one walk along it rather than one each.
-- request    key, of the queue; moves, from the left
-- ARGV[2..]  three for each move, as in lib/moves.lua
-- Returns    how many of them, from the first on, it deleted; 0 if the first is not there
-- uses: endings
local request = cjson.decode(ARGV[1])
local REACH, TOMBSTONE = 2000, "deleted by forkfetch"

local key, count = request.key, 0
allow_writes_when_full()
local first = call("LPOS", key, ARGV[2])
if not first then
  return 0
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
for position = 1, count do
  end_job(request.moves[position], ARGV[1 + 3 * position])
end
return count
