-- A worker's one round trip. The path of a plain job is all here, and opens no module.
local call, try_call = redis.call, redis.pcall -- The one in base.lua says more in its errors, and is slower.
local identity, session, prefix, last_queue, number = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local FIRST_QUEUE, MOST_BYTES = 11, 1048576
local first_text, most_fetched = FIRST_QUEUE + ARGV[10], tonumber(ARGV[7])

-- "c" for a job that runs as a coroutine, and "t" for one that takes a thread. The script is rendered with a line for
-- each async job, and a line that ends in a tab for each job whose payloads say which they are.
local kinds_by_name = {}
local function kind_of(text)
  if $ASYNC_NAMES == "" then
    return "t"
  end
  local name = string.match(text, '^{"class":"([^"\\]*)"') or require("payloads").describe(text).name or ""
  local kind = kinds_by_name[name] or string.find($ASYNC_NAMES, "\n" .. name .. "\n", 1, true) and "c"
    or string.find($ASYNC_NAMES, "\n" .. name .. "\t", 1, true) and "either" or "t"
  kinds_by_name[name] = kind
  if kind == "either" then
    local job = require("payloads").header(text)
    return job and string.find(job.flags, "a", 1, true) and "c" or "t"
  end
  return kind
end

-- Add up to `most` jobs from one list to `jobs`, which have so many `bytes`. With `room`, it stops at a job of a kind
-- that has none left. Returns the bytes, which are MOST_BYTES or more if the fetch must stop; then any oversized job.
local function take_from(key, most, list, jobs, bytes, room, kinds)
  for count = #jobs + 1, #jobs + most do
    local job = try_call("LMOVE", key, list, "RIGHT", "LEFT")
    local size = job and #job or 0
    if size == 0 and job ~= "" then -- The queue is empty, or its key is no list, which the housekeeper reports.
      if job and not string.find(job.err, "^%-?WRONGTYPE") then -- Dragonfly puts a dash first.
        error(job.err)
      end
      break
    elseif size > $LARGEST_FETCHED then
      return MOST_BYTES, job
    elseif room then
      local kind = kind_of(job)
      if room[kind] == 0 then
        call("LMOVE", list, key, "LEFT", "RIGHT")
        return MOST_BYTES
      end
      room[kind], kinds[count] = room[kind] - 1, kind
    end
    jobs[count], bytes = job, bytes + size
    if bytes >= MOST_BYTES then
      break
    end
  end
  return bytes
end

-- Returns the jobs, oldest first, and their kinds.
local function fetch_from(queue, list, has_lanes, room)
  local jobs, kinds, bytes, oversized = {}, room and {}, 0, nil
  if has_lanes then
    require("lanes").fetch(queue, most_fetched, function(key, wanted)
      local before = #jobs
      bytes, oversized = take_from(key, wanted, list, jobs, bytes, room, kinds)
      return #jobs - before + (oversized and 1 or 0), bytes < MOST_BYTES
    end)
  else
    local key = ($FETCHED_FROM == "" and $QUEUE or $FETCHED_FROM) .. queue
    bytes, oversized = take_from(key, most_fetched, list, jobs, 0, room, kinds)
  end
  if oversized then
    require("moves").bury_oversized(list, oversized, $MAX_BYTES)
  end
  return jobs, kinds
end

-- By name, "paused" or "lanes" for each queue that is not simply a list to fetch from.
local function special_queues()
  local states = {}
  if call("EXISTS", $PAUSED, $LANE_COUNTS) > 0 then
    local call_if_right_type = require("base").call_if_right_type
    for _, name in ipairs($FETCHED_FROM == "" and call_if_right_type("HKEYS", $LANE_COUNTS) or {}) do
      states[name] = "lanes"
    end
    for _, name in ipairs(call_if_right_type("SMEMBERS", $PAUSED) or {}) do
      states[name] = "paused"
    end
  end
  return states
end

local function unregister_if_empty(list)
  if call("EXISTS", list) == 0 then
    call("HDEL", $LISTS .. identity, list)
  end
end

-- From the first queue that has a job. Returns the jobs, that queue's position in the order, and the jobs' kinds.
local function fetch(room)
  local states = special_queues()
  for at = FIRST_QUEUE, first_text - 1 do
    local queue, state = ARGV[at], states[ARGV[at]]
    local list, is_new = prefix .. queue, queue ~= last_queue
    local may_have_jobs = not is_new or state or $FETCHED_FROM ~= "" or call("EXISTS", $QUEUE .. queue) == 1
    if state ~= "paused" and may_have_jobs then
      if is_new then
        call("HSET", $LISTS .. identity, list, queue)
      end
      local jobs, kinds = fetch_from(queue, list, state == "lanes", room)
      if jobs[1] then
        return jobs, at - FIRST_QUEUE, kinds
      elseif is_new then
        unregister_if_empty(list)
      end
    end
  end
  return {}, 0
end

local function wake_after_tickets()
  if opened.tickets then
    require("limits").wake_after_tickets()
  end
end

local function repeated(source, count, reply)
  local jobs = {}
  if count ~= "0" then
    local newest_first = call("LRANGE", prefix .. ARGV[FIRST_QUEUE + source], "0", string.format("%d", count - 1))
    for position, job in ipairs(newest_first) do
      jobs[#newest_first + 1 - position] = job
    end
  end
  jobs[#jobs + 1] = reply == "" and tonumber(source) or reply
  return jobs
end

-- Free permits, settle the jobs that have run, admit the jobs that ask to start, and fetch more.
-- request      a Request of exchange.py
-- ARGV[2..4]   the master's identity; the session; the prefix of the working lists to fetch onto
-- ARGV[5]      for a worker that runs one job at a time, the queue of its last fetch, or a space before the first
-- ARGV[6..10]  the exchange's number; the most jobs to fetch; "1" if the fetch is to admit them; "all done" if every
--              job of that last fetch has succeeded; how many queues
-- then         the queues, in the order to try them; the text of each job that asks; and for each of `settled`, the
--              texts that are done, each success's result and (unless all are done) its text, and three for each move
-- Returns      the jobs fetched, oldest first, and then a Reply of exchange.py, or just its source if that is all;
--              nil if the session must be opened again; or "no room", with nothing done
-- Invariant    a number is acted on once, and only straight after the one before it
function scripts.exchange(request)
  if call("SISMEMBER", $FENCE .. identity, session) == 0 then
    return false
  end
  local sessions = $SESSIONS .. identity
  local last, last_fetch, last_reply = string.match(call("HGET", sessions, session) or "", "^(%d+) (%d+) (.*)")
  if not last or last_reply == "failed" then
    return false
  elseif last == number then
    return repeated(string.match(last_reply, "^(%d+) (%d+) (.*)"))
  elseif last + 1 ~= number + 0 then
    return false
  end

  local last_list, is_all_done = prefix .. last_queue, ARGV[9] == "all done"
  local reply, jobs, source, kinds = {}, {}, 0, nil
  local entry = last .. " " .. last_fetch .. " failed" -- Which stands if this script stops part way.
  if try_call("HSET", sessions, session, entry) ~= 0 then -- A full Redis has refused it.
    local room = require("room")
    local share = room.share_used() or room.PACES_FETCHES
    if share >= room.FOR_RUNNING_JOBS and request.needs_room then
      return "no room"
    elseif share >= room.PACES_FETCHES then
      reply.is_short_of_room, most_fetched = true, math.min(most_fetched, request.most_if_short or 1)
    end
    require("base").allow_writes_when_full()
    call("HSET", sessions, session, entry)
  end
  if next(request) then
    require("settling").carry_out(request, reply, { name = identity .. ":" .. session, runs_in_turn = last_queue ~= "",
      is_all_done = is_all_done, unregister_if_empty = unregister_if_empty, arguments = ARGV, first_text = first_text })
  end
  -- Only now, so that a clean-up finds the jobs if their endings have failed. Only a fetch adds to that list, and the
  -- number shows that there has been no other.
  if is_all_done then
    call("DEL", last_list)
  end

  wake_after_tickets()
  if first_text > FIRST_QUEUE then
    for _ = 1, last_queue ~= "" and not is_all_done and call("LLEN", last_list) or 0 do -- They have not started.
      require("moves").give_back_newest({ kind = "working", key = last_list, queue = last_queue })
    end
    if most_fetched > 0 then
      jobs, source, kinds = fetch(request.room)
    end
    last_fetch, reply.kinds = number, kinds and table.concat(kinds)
  end
  for at = 1, ARGV[8] == "1" and #jobs or 0 do
    if string.find(jobs[at], '^{"class":"[^"]*","forkfetch":') then
      local queue = ARGV[FIRST_QUEUE + source]
      local list = { kind = "working", key = prefix .. queue, queue = queue }
      local name = identity .. ":" .. session
      reply.admitted = require("admission").admit_fetched(name, number, list, jobs, last_queue ~= "")
      wake_after_tickets()
      break
    end
  end

  reply.problems = opened.base and opened.base.problems[1] and opened.base.problems
  local reply_text = ""
  if next(reply) then
    reply.source = source
    reply_text = cjson.encode(reply)
  end
  call("HSET", sessions, session, string.format("%s %s %d %d ", number, last_fetch, source, #jobs) .. reply_text)
  jobs[#jobs + 1] = reply_text == "" and source or reply_text
  return jobs
end
