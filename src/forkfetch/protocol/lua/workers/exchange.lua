-- A worker's round trip: settle the jobs that it has run, and then admit its next job or fetch more.
-- request     frees_permits; unused_rates, which the last fetch took a start from in vain; moves;
--             admit, a Start of limits.py
-- ARGV[2..5]  the master's identity; the session; the prefix of its working lists; the queue of the one in use
-- ARGV[6..10] the exchange's number; the most to fetch; "1" if the fetch is to admit jobs; "all done" if every job
--             of the last fetch is, and needs nothing but to be removed; how many queues
-- then        the queues, in the order to try them; the text of the job to admit, if any; three for each move;
--             each such job, if only some are
-- Returns     the jobs fetched, oldest first, then a Reply of exchange.py, or just its turn if that is all;
--             or nil if the session is over
-- Invariant   a number is acted on once, and only straight after the one before it
-- uses: known_needs
local request = ARGV[1] == "{}" and {} or cjson.decode(ARGV[1])
local identity, session, lists, last_queue, number = ARGV[2], ARGV[3], ARGV[4], ARGV[5], ARGV[6]
local admits, all_done, first_queue, first_text = ARGV[8] == "1", ARGV[9] == "all done", 11, 11 + ARGV[10]
local MOST_BYTES = 1048576
local call = redis.call -- The library has its own, which is slower and says more.

-- The libraries are included here, since defining them takes a good part of a short exchange.
local function load_library()
  -- uses: admission_at_fetch
  local move_functions
  local function moving() -- A job that has only limits needs none of these.
    if not move_functions then
      -- uses: moves
      local function give_back_rest(...)
        -- uses: giving_back
        give_back(...)
      end
      move_functions = { give_back = give_back_rest, make_moves = make_moves, unusual = unusual }
    end
    return move_functions
  end
  return { admit = admit, admit_fetched = admit_fetched, any_cancelled = any_cancelled, free_permit = free_permit,
    holds = holds, moving = moving, problems = problems, release_permits = release_permits, try = try,
    try_or_report = try_or_report }
end

if call("SISMEMBER", $FENCE .. identity, session) == 0 then
  return false
end
local sessions, jobs = $SESSIONS .. identity, {}
local last, last_fetch, last_reply = string.match(call("HGET", sessions, session) or "", "^(%d+) (%d+) (.*)")
if last == number then
  local turn = 0
  for at = first_queue, first_text - 1 do
    local newest_first = call("LRANGE", lists .. ARGV[at], "0", "-1")
    for position, job in ipairs(newest_first) do
      jobs[#newest_first + 1 - position], turn = job, at - first_queue
    end
  end
  jobs[#jobs + 1] = last_reply == "" and turn or last_reply
  return jobs
elseif not last or last + 1 ~= number + 0 then
  return false
end

local list, first_done, library, reply = lists .. last_queue, first_text, nil, nil
-- Only a fetch adds to the list, and the number shows that there has been no other.
call("DEL", all_done and list or KEYS[1]) -- A full Redis lets a script write once it has removed something, or nothing.
-- No number follows this one. So if the rest fails part way, no repeat can take what it has fetched for done.
call("HSET", sessions, session, "999999999999999 " .. last_fetch .. " ")
local source = next(request) and { kind = "working", key = list, queue = last_queue }
if source then
  local first_move = first_text + (request.admit and 1 or 0)
  first_done, library, reply = first_move + 3 * #(request.moves or {}), load_library(), {}
  if request.frees_permits then
    library.release_permits(list) -- First, so that a job given back lands ahead of the waiter woken.
  end
  for _, id in ipairs(request.unused_rates or {}) do
    library.try_or_report("free a permit", library.free_permit, id, lists .. last_fetch)
  end
  if request.moves then
    reply.first_move = library.moving().make_moves(source, request.moves, first_move)[1]
  end
end
for at = first_done, #ARGV do
  call("LREM", list, "-1", ARGV[at])
end

local turn, count = 0, 0
if request.admit then
  local ok, verdict = library.try(function()
    local text = ARGV[first_text]
    local is_held = library.holds(source, text)
      and not (library.any_cancelled() and library.moving().unusual().turn_away_cancelled(source, text, request.admit))
    return is_held and library.admit(request.admit, text, list, list, lists .. number, reply) or "gone"
  end)
  reply[ok and "verdict" or "failure"] = verdict
elseif first_text > first_queue then
  last_fetch = number
  if not all_done and call("EXISTS", list) == 1 then
    library = library or load_library()
    library.moving().give_back(list, last_queue, admits)
  end
  local most, bytes, states = tonumber(ARGV[7]), 0, {}
  if call("EXISTS", $PAUSED, $LANE_COUNTS) > 0 then -- Lanes first, so that a pause wins.
    local function mark(state, names)
      if names.err and not string.find(names.err, "^WRONGTYPE") then
        error(names.err)
      end
      for at = 1, #names do
        states[names[at]] = state
      end
    end
    mark("lanes", redis.pcall("HKEYS", $LANE_COUNTS))
    mark("paused", redis.pcall("SMEMBERS", $PAUSED))
  end
  for at = first_queue, first_text - 1 do
    local state = states[ARGV[at]]
    if count == 0 and state == "lanes" and $FETCHED_FROM == "" then
      -- uses: lane_fetching
      list = lists .. ARGV[at]
      fetch_in_turn(ARGV[at], list, jobs, most, MOST_BYTES)
      if jobs[1] and #jobs[#jobs] > $LARGEST_FETCHED then
        library = library or load_library()
        library.moving().unusual().set_aside_oversized(list, table.remove(jobs), $MAX_BYTES)
      end
      count, turn = #jobs, jobs[1] and at - first_queue or 0
    elseif count == 0 and state ~= "paused" then
      local queue = ($FETCHED_FROM == "" and $QUEUE or $FETCHED_FROM) .. ARGV[at]
      list = lists .. ARGV[at]
      while count < most and bytes < MOST_BYTES do
        local job = redis.pcall("LMOVE", queue, list, "RIGHT", "LEFT")
        local size = job and #job or 0
        if size == 0 and job ~= "" then -- The queue is empty, or its key is no list, which the housekeeper reports.
          if job and not string.find(job.err, "^WRONGTYPE") then
            error(job.err)
          end
          break
        end
        bytes = bytes + size
        if size > $LARGEST_FETCHED then
          library = library or load_library()
          library.moving().unusual().set_aside_oversized(list, job, $MAX_BYTES)
        else
          count = count + 1
          jobs[count] = job
        end
      end
      turn = count > 0 and at - first_queue or 0
    end
  end
  if admits and count > 0
    and (count > 1 or needs_of(jobs[1]) or string.find(jobs[1], '"forkfetch_', -3000, true)) then
    library, reply = library or load_library(), reply or {}
    library.try(library.admit_fetched, jobs, list, lists .. number, reply) -- If it fails, each job asks for itself.
  end
end

if library and library.problems[1] then
  reply = reply or {}
  reply.problems = library.problems
end
if reply then
  reply.turn = turn
  reply = cjson.encode(reply)
end
call("HSET", sessions, session, number .. " " .. last_fetch .. " " .. (reply or ""))
jobs[count + 1] = reply or turn
return jobs
