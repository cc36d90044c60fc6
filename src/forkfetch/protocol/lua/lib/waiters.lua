-- uses: stamps
-- The part of limits.lua that chooses waiters, and returns them to their queues.
local function return_to_queues(id, entries, at_front)
  for step = 1, #entries do
    local entry = entries[at_front and #entries + 1 - step or step]
    local newline = string.find(entry, "\n", 1, true)
    local queue, payload = string.sub(entry, 1, newline - 1), string.sub(entry, newline + 1)
    local lane = lane_of(payload)
    local place = push(queue, payload, at_front, lane)
    if not remove({ kind = "waiting", key = waiting_key(id, lane), queue = queue, lane = lane, limit = id }, payload) then
      remove({ kind = "waiting", key = $WAITING .. id, queue = queue }, payload) -- Where an older master would put it.
    end
    try_or_report("update a lock", stamp, place, payload)
  end
end

-- The `wanted` longest waiters, and with them those of paused queues, which would leave their room unused.
-- It also says whether it had to stop short, so as not to hold Redis.
local function longest_waiters(id, wanted)
  local entries, bytes = {}, 0
  while wanted > 0 and #entries < MOST_WOKEN and bytes < MOST_WOKEN_BYTES do
    local step = math.min(wanted, #entries + 1, 20)
    local found = call("ZRANGE", $WAITING .. id, whole(#entries), whole(#entries + step - 1))
    for _, entry in ipairs(found) do
      entries[#entries + 1], bytes = entry, bytes + #entry
      wanted = wanted - 1 + (call_if_right_type("SISMEMBER", $PAUSED, string.match(entry, "[^\n]*")) or 0)
    end
    if #found < step then
      return entries, false
    end
  end
  return entries, wanted > 0
end
