-- Check once more that a master is dead, then fence off its workers and read what they hold.
-- request  identity; known_gone; if so most_left, the seconds that its key may still have;
--          if not grace, the age that its mark must have
-- Returns  nil if it lives; else for each list with jobs: key, queue, the suspect's jid or nil, the jobs
-- uses: base
local request = cjson.decode(ARGV[1])
local identity = request.identity
local left = redis.call("PTTL", $HEARTBEAT .. identity)
if request.known_gone then
  if left > 1000 * request.most_left then
    return false
  end
else
  local marked = redis.call("HGET", $MISSING, identity)
  if left ~= -2 or not marked or now() - marked < request.grace then
    return false
  end
end
redis.call("DEL", $HEARTBEAT .. identity, $FENCE .. identity)

local lists, held = redis.call("HGETALL", $LISTS .. identity), {}
for at = 1, #lists, 2 do
  local jobs = redis.call("LRANGE", lists[at], 0, -1)
  if #jobs > 0 then
    local suspect = redis.call("HGET", $HELD .. lists[at], $SUSPECT_LIMIT .. identity)
    held[#held + 1] = { lists[at], lists[at + 1], suspect, jobs }
  end
end
return held
