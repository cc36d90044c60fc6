-- uses: base
-- Up to `most` members of a sorted set with scores up to `latest`, lowest first.
-- It reads a few at a time and stops at a megabyte, so that large jobs do not hold Redis.
local function oldest(key, latest, most)
  local LONGEST_STEP, MOST_BYTES = 20, 1048576
  local members, bytes = {}, 0
  repeat
    local step = math.min(#members + 1, LONGEST_STEP, most - #members)
    local found = call("ZRANGEBYSCORE", key, "-inf", exact(latest), "LIMIT", whole(#members), whole(step))
    for _, member in ipairs(found) do
      if bytes < MOST_BYTES then
        members[#members + 1], bytes = member, bytes + #member
      end
    end
  until #found < step or #members >= most or bytes >= MOST_BYTES
  return members
end
