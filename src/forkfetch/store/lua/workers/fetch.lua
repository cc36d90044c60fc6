-- Acknowledge a worker's last batch, give back what it left, and fetch its next one.
-- ARGV[1..3]  the master's identity, the worker's session, the prefix of the session's working lists
-- ARGV[4..]   how many queues there are; their names; their positions (from 0) in the order to try them
-- then        how many of the jobs done hold a lock; for each of those its text, its lock's digest and its jid
-- then        the last batch's queue position, this batch's number, the most jobs to fetch, the jobs done
-- Returns     the jobs, oldest first, then their queue's position; or nil if the session is fenced off
local MOST_BYTES = 1048576

-- Defining these takes a good part of a short fetch, and most fetches need neither.
local function lock_functions()
-- uses: stamps locks
  return release_lock, stamp
end

local identity, session, prefix, queues = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local unlocks = 5 + 2 * queues
local rest = unlocks + 1 + 3 * ARGV[unlocks]
if redis.call("SISMEMBER", $FENCE .. identity, session) == 0 then
  return false
end

local call = redis.call
local last_queue = ARGV[5 + ARGV[rest]]
local last_list = prefix .. last_queue
if #ARGV < rest + 3 then
  call("DEL", $NOTHING) -- A full Redis lets a script write once it has removed something, or nothing.
end
if rest > unlocks + 1 then
  local release_lock = lock_functions()
  for at = unlocks + 1, rest - 1, 3 do
    if call("LPOS", last_list, ARGV[at], "RANK", "-1") then
      release_lock(ARGV[at + 1], ARGV[at + 2])
    end
  end
end
for at = rest + 3, #ARGV do
  call("LREM", last_list, "-1", ARGV[at])
end
if call("EXISTS", last_list) == 1 then
  local _, stamp = lock_functions()
  local home = { kind = "queue", key = $QUEUE .. last_queue }
  call("SADD", $QUEUES, last_queue)
  for _ = 1, call("LLEN", last_list) do
    stamp(home, call("LMOVE", last_list, home.key, "LEFT", "RIGHT"))
  end
end
call("HSET", $SESSIONS .. identity, session, ARGV[rest + 1])

local paused = call("SMEMBERS", $PAUSED)
for at = 1, #paused do
  paused[paused[at]] = true
end
local most = tonumber(ARGV[rest + 2])
for turn = 5 + queues, unlocks - 1 do
  local position = tonumber(ARGV[turn])
  local queue = ARGV[5 + position]
  if not paused[queue] then
    local source, list, jobs, count, bytes = $QUEUE .. queue, prefix .. queue, {}, 0, 0
    while count < most and bytes < MOST_BYTES do
      local job = call("LMOVE", source, list, "RIGHT", "LEFT")
      if not job then
        break
      end
      count, bytes = count + 1, bytes + #job
      jobs[count] = job
    end
    if count > 0 then
      jobs[count + 1] = position
      return jobs
    end
  end
end
return { 0 }
