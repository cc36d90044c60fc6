-- Check once more that a master is dead, then fence off its workers and read what they hold.
-- ARGV     its identity; the age that its mark must have, or "" if it is known to be gone;
--          for that case, the ms that its key may have left at most
-- Returns  nil if it lives; else for each list with jobs: key, queue, the suspect's jid or nil, the jobs
-- uses: base
local identity = ARGV[1]
local left = redis.call("PTTL", identity)
if ARGV[2] == "" then
  if left > tonumber(ARGV[3]) then
    return false
  end
else
  local marked = redis.call("HGET", $MISSING, identity)
  if left ~= -2 or not marked or now() - marked < tonumber(ARGV[2]) then
    return false
  end
end
redis.call("DEL", identity, $FENCE .. identity)

local lists, held = redis.call("HGETALL", $LISTS .. identity), {}
for at = 1, #lists, 2 do
  local jobs = redis.call("LRANGE", lists[at], 0, -1)
  if #jobs > 0 then
    local suspect = redis.call("HGET", $HELD .. lists[at], $SUSPECT_LIMIT .. identity)
    held[#held + 1] = { lists[at], lists[at + 1], suspect, jobs }
  end
end
return held
