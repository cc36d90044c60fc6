-- Check once more that a master is dead, then fence off its workers and see which lists hold jobs.
-- request  identity; known_gone; if so most_left, the seconds that its key may still have;
--          if not grace, the age that its mark must have
-- Returns  nil if it lives; else for each list with jobs: key, queue, the suspect's jid or nil, its length
-- uses: base
local request = cjson.decode(ARGV[1])
local identity = request.identity
local left = call("PTTL", $HEARTBEAT .. identity)
if request.known_gone then
  if left > 1000 * request.most_left then
    return false
  end
else
  local marked = call("HGET", $MISSING, identity)
  if left ~= -2 or not marked or now() - marked < request.grace then
    return false
  end
end
call("DEL", $HEARTBEAT .. identity, $FENCE .. identity)

local lists, held = call("HGETALL", $LISTS .. identity), {}
for at = 1, #lists, 2 do
  local length = call("LLEN", lists[at])
  if length > 0 then
    local suspect = call("HGET", $HELD .. lists[at], $SUSPECT_LIMIT .. identity)
    held[#held + 1] = { lists[at], lists[at + 1], suspect, length }
  end
end
return held
