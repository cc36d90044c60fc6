-- Delete jobs that lie near each other in a queue, for one walk along it rather than one each.
-- ARGV     the queue's key, then for each job, from the left, the four parts that move.lua takes
-- Returns  how many of them, from the first on, it deleted; 0 if the first is not there
-- uses: locks status
local REACH, TOMBSTONE = 2000, "deleted by forkfetch"

local key, count = ARGV[1], 0
allow_writes_when_full()
local first = redis.call("LPOS", key, ARGV[3])
if not first then
  return 0
end
for step, entry in ipairs(redis.call("LRANGE", key, first, first + math.min(REACH, #ARGV * 4) - 1)) do
  if entry == ARGV[3 + 4 * count] then
    redis.call("LSET", key, first + step - 1, TOMBSTONE)
    count = count + 1
  end
end
redis.call("LREM", key, count, TOMBSTONE)
redis.call("INCRBY", $REMOVALS, count)
for at = 2, 4 * count, 4 do
  local move = cjson.decode(ARGV[at])
  if move.unlock then
    release_lock(move.unlock, move.jid)
  end
  if move.jid then
    set_status(move.jid, move.status, ARGV[at + 3])
  end
end
return count
