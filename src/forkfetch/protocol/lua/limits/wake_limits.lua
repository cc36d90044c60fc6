-- Look at the limits that are due: wake the waiters that fit, or send all of them back to be judged anew.
-- Returns  nothing; then the problems
-- uses: limits waiters
local MOST_LIMITS = 20

-- `scan` has the lanes that are left of a page of them, and the cursor of the next page.
local function go_to_next_lane(id, scan)
  table.remove(scan.lanes)
  while not scan.lanes[1] and scan.cursor ~= "0" do
    local page = call("ZSCAN", $WAITING_TURNS .. id, scan.cursor or "0", "COUNT", "20")
    scan.cursor = page[1]
    for at = 1, #page[2], 2 do
      scan.lanes[#scan.lanes + 1] = page[2][at] ~= $PLAIN_LANE and page[2][at] or nil
    end
  end
  if scan.lanes[1] then
    call("HSET", $LIMIT .. id, "recheck_after", "-inf", "recheck_lanes", cjson.encode(scan))
  else
    call("HDEL", $LIMIT .. id, "recheck_after", "recheck_lanes")
  end
end

-- Waiters that still do not fit come back with their old score, which is behind the cursor.
local function recheck(id, after, scan)
  local key, entries = waiting_key(id, scan.lanes[#scan.lanes]), {}
  local found = call("ZRANGEBYSCORE", key, "(" .. after, "+inf", "WITHSCORES", "LIMIT", "0", whole(MOST_WOKEN))
  for at = 1, #found, 2 do
    entries[#entries + 1] = found[at]
  end
  return_to_queues(id, entries, false)
  if #entries < MOST_WOKEN then
    go_to_next_lane(id, scan)
  else
    call("HSET", $LIMIT .. id, "recheck_after", exact(found[#found]))
  end
end

local function look_at(id)
  local after, scan = unpack(call("HMGET", $LIMIT .. id, "recheck_after", "recheck_lanes"))
  if after then
    recheck(id, after, scan and cjson.decode(scan) or { lanes = { $PLAIN_LANE } })
  end
  wake(id, MOST_WOKEN)
end

allow_writes_when_full()
for _, id in ipairs(call("ZRANGEBYSCORE", $LIMITS, "-inf", exact(now()), "LIMIT", "0", whole(MOST_LIMITS))) do
  if not try_or_report("wake the jobs that wait on " .. id, look_at, id) then
    call("ZADD", $LIMITS, exact(now() + BACKSTOP_SECONDS), id)
  end
end
return { false, problems }
