-- How many locks are held. One whose ttl has run out stays listed until the reaper comes, so each is looked for.
-- request  most, the number to look for. Of more, it takes a smaller, even sample
-- uses: base
local most, listed = cjson.decode(ARGV[1]).most, call("ZCARD", $LOCKS)
local STEP, STEPS_IN_SAMPLE = 40, 50
local steps, looked, held = listed > most and STEPS_IN_SAMPLE or math.ceil(listed / STEP), 0, 0
for step = 0, steps - 1 do
  local first = listed > most and math.floor(step * listed / steps) or step * STEP
  local keys = call("ZRANGE", $LOCKS, whole(first), whole(first + STEP - 1))
  for at, digest in ipairs(keys) do
    keys[at] = $LOCK .. digest
  end
  looked, held = looked + #keys, held + call("EXISTS", unpack(keys))
end
return looked > 0 and math.floor(listed * held / looked + 0.5) or 0
