-- A worker's round trip: settle the jobs that it has run, and then admit its next job or fetch more.
-- request    identity, session; lists, the prefix of its working lists; queue, of the one in use; number;
--            frees_permits; moves; then either admit, a Start of limits.py, or most and order, to fetch
-- ARGV[2]    the rules by which a fetch admits jobs, as in lib/fetch_rules.lua, or ""
-- ARGV[3]    the text of the job to admit, or ""
-- ARGV[4..]  three for each move, and then each job that is done and needs nothing but to be removed
-- Returns    the jobs fetched, oldest first, then a Reply of exchange.py; or nil if the session is over
-- Invariant  a number is acted on once, and only straight after the one before it
local request = cjson.decode(ARGV[1])
local MOST_BYTES = 1048576
local JOB_NAME = '^{%s*"class":%s*("[^"]*")' -- Where forkfetch writes it.
local call, rules = redis.call, ARGV[2]

-- Defining these takes a good part of a short exchange, and plain jobs need none of them.
local library
local function load_library()
-- uses: fetch_rules moves
  library = { admit = admit, admit_fetched = admit_fetched, give_back = give_back, holds = holds,
    make_moves = make_moves, release_permits = release_permits }
  return library
end

if call("SISMEMBER", $FENCE .. request.identity, request.session) == 0 then
  return false
end
local sessions, reply, jobs = $SESSIONS .. request.identity, {}, {}
local last, last_fetch, last_reply = string.match(call("HGET", sessions, request.session) or "", "^(%d+) (%d+) (.*)")
if tonumber(last) == request.number then
  local queue = request.most and cjson.decode(last_reply).queue
  local newest_first = queue and call("LRANGE", request.lists .. queue, "0", "-1") or {}
  for at, job in ipairs(newest_first) do
    jobs[#newest_first + 1 - at] = job
  end
  jobs[#newest_first + 1] = last_reply
  return jobs
elseif tonumber(last) ~= request.number - 1 then
  return false
end

-- Settle.
local list = request.lists .. request.queue
local source = { kind = "working", key = list }
local first_done = 4 + 3 * (request.moves and #request.moves or 0)
if #ARGV < first_done or request.moves or request.frees_permits or request.admit then
  call("DEL", KEYS[1]) -- A full Redis lets a script write once it has removed something, or nothing.
end
if request.frees_permits then
  load_library().release_permits(list) -- First, so that a job given back lands ahead of the waiter woken.
end
-- If only the job to admit is left, the master has acknowledged the rest, and one of them may have the same bytes.
if not (request.admit and call("LLEN", list) == 1) then
  if request.moves then
    reply.first_move = (library or load_library()).make_moves(source, request.moves, 4)[1]
  end
  for at = first_done, #ARGV do
    call("LREM", list, "-1", ARGV[at])
  end
end

if request.admit then
  local start = request.admit
  local token = request.lists .. (start.tried_at_fetch and last_fetch or request.number)
  library = library or load_library()
  reply.verdict = library.holds(source, ARGV[3]) and library.admit(start, list, token, reply) or "gone"
elseif request.most then
  last_fetch = request.number
  if call("EXISTS", list) == 1 then
    (library or load_library()).give_back(list, request.queue, rules)
  end
  local paused, count = call("SMEMBERS", $PAUSED), 0
  for at = 1, #paused do
    paused[paused[at]] = true
  end
  for _, queue in ipairs(request.order) do
    if not paused[queue] then
      local from, to, most, bytes = $QUEUE .. queue, request.lists .. queue, request.most, 0
      while count < most and bytes < MOST_BYTES do
        local job = call("LMOVE", from, to, "RIGHT", "LEFT")
        if not job then
          break
        end
        count, bytes = count + 1, bytes + #job
        jobs[count] = job
      end
      if count > 0 then
        reply.queue = queue
        -- A single job is the usual case. Most have no rule, and this finds that out without the library.
        if rules ~= "" and (count > 1 or string.find(rules, string.match(jobs[1], JOB_NAME) or "\0", 1, true)) then
          (library or load_library()).admit_fetched(jobs, to, rules, request.lists .. request.number, reply)
        end
        break
      end
    end
  end
end

reply = cjson.encode(reply)
call("HSET", sessions, request.session, string.format("%d %d %s", request.number, last_fetch, reply))
jobs[#jobs + 1] = reply
return jobs
