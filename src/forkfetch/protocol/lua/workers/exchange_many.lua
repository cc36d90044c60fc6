-- The round trip of a worker that runs many jobs at once: admit some, settle some, and fetch as many as it has room for.
-- request     identity, session, number; lists, the prefix of its working lists; admits, frees, settled and fetch,
--             as in exchange_many.py
-- ARGV[2..]   the text of each job to admit; then, for each of `settled`, three for each move and each job to remove
-- Returns     the jobs fetched, oldest first, then a Reply of exchange_many.py; or nil if the session must be resumed
-- Invariant   a number is acted on once, and only straight after the one before it
-- uses: optional_keys problems
local request = cjson.decode(ARGV[1])
local identity, sessions, jobs = request.identity, $SESSIONS .. request.identity, {}
local MOST_BYTES = 1048576

if call("SISMEMBER", $FENCE .. identity, request.session) == 0 then
  return false
end
local last, last_fetch, last_reply = string.match(call("HGET", sessions, request.session) or "", "^(%d+) (%d+) (.*)")
if tonumber(last) == request.number then
  local reply = cjson.decode(last_reply)
  local count = #(reply.kinds or "")
  for position, job in ipairs(count > 0 and call("LRANGE", request.lists .. reply.queue, "0", whole(count - 1)) or {}) do
    jobs[count + 1 - position] = job
  end
  jobs[#jobs + 1] = last_reply
  return jobs
elseif not last or last + 1 ~= request.number then
  return false
end
allow_writes_when_full()
-- No number follows this one. So if the rest fails part way, no repeat can leave what it has fetched unknown.
call("HSET", sessions, request.session, "999999999999999 " .. last_fetch .. " ")

local reply, at = {}, 2
local function remove_done(group)
  local list = request.lists .. group.queue
  for _ = 1, group.done or 0 do
    call_on_sound_key("LREM", list, group.is_recent and "1" or "-1", ARGV[at])
    at = at + 1
  end
end

local is_plain = not (request.admits or request.frees)
for _, group in ipairs(request.settled or {}) do
  is_plain = is_plain and not group.moves
end
if is_plain then -- Defining the libraries would take most of the time.
  for _, group in ipairs(request.settled or {}) do
    remove_done(group)
  end
else
  -- uses: admission holders moves
  local function admit_held(wanted, text)
    local source = { kind = "working", key = request.lists .. wanted.queue, queue = wanted.queue, is_recent = true }
    if not holds(source, text) or any_cancelled() and unusual().turn_away_cancelled(source, text, wanted.start) then
      return "gone"
    end
    if wanted.start.limits[1] then
      call("HSET", $LISTS .. identity, wanted.holder, wanted.queue)
    end
    local taken = {}
    local token = wanted.holder .. "@" .. whole(request.number)
    local verdict = admit(wanted.start, text, source.key, wanted.holder, token, taken)
    if wanted.start.limits[1] and not taken.has_permits then
      call("HDEL", $LISTS .. identity, wanted.holder)
    end
    return verdict
  end

  -- Before any permit is freed, or a waiter elsewhere could never get one.
  reply.verdicts = request.admits and {}
  for position, wanted in ipairs(request.admits or {}) do
    local ok, verdict = try(admit_held, wanted, ARGV[at])
    reply.verdicts[position], at = ok and verdict or { failure = verdict }, at + 1
  end
  for _, holder in ipairs(request.frees or {}) do
    free_holder(identity, holder)
  end
  for _, group in ipairs(request.settled or {}) do
    if group.moves then
      reply.answers = reply.answers or {}
      local source = { kind = "working", key = request.lists .. group.queue, queue = group.queue,
        is_recent = group.is_recent }
      for _, answer in ipairs(make_moves(source, group.moves, at)) do
        reply.answers[#reply.answers + 1] = answer
      end
      at = at + 3 * #group.moves
    end
    remove_done(group)
  end
end

-- "c" for a job that runs as a coroutine, "t" for one that takes a thread. The script has a line for each of
-- the former, and one that ends in a tab for each job whose payloads say which they are.
local async_names, kinds_by_name = $ASYNC_NAMES, {}
local function kind_of(text)
  if async_names == "" then
    return "t"
  end
  local name = string.match(text, '^{%s*"class":%s*"([^"\\]*)"')
  if not name then
    local ok, job = pcall(cjson.decode, text)
    name = ok and type(job) == "table" and type(job.class) == "string" and job.class or ""
  end
  local kind = kinds_by_name[name] or string.find(async_names, "\n" .. name .. "\n", 1, true) and "c"
    or string.find(async_names, "\n" .. name .. "\t", 1, true) and "either" or "t"
  kinds_by_name[name] = kind
  return kind ~= "either" and kind or string.find(text, '"forkfetch_async":true', 1, true) and "c" or "t"
end

-- It stops at a job of a kind that has no room, so the queue's order is kept.
local function fetch_from(name, has_lanes, most, room)
  local queue, list, kinds, bytes = $QUEUE .. name, request.lists .. name, {}, 0
  local function fits(job)
    if #job <= $LARGEST_FETCHED then
      local kind = kind_of(job)
      if room[kind] == 0 then
        return false
      end
      room[kind], kinds[#jobs + 1] = room[kind] - 1, kind
    end
    return true
  end
  if has_lanes then
    -- uses: lane_fetching
    fetch_in_turn(name, list, jobs, most, MOST_BYTES, fits)
  end
  while not has_lanes and #jobs < most and bytes < MOST_BYTES do
    local job = call_if_right_type("LMOVE", queue, list, "RIGHT", "LEFT")
    if not job then
      break
    elseif not fits(job) then
      call("LMOVE", list, queue, "LEFT", "RIGHT")
      break
    end
    jobs[#jobs + 1], bytes = job, bytes + #job
  end
  if jobs[1] and #jobs[#jobs] > $LARGEST_FETCHED then -- Such a job is the last of its fetch.
    -- uses: moves
    unusual().set_aside_oversized(list, table.remove(jobs), $MAX_BYTES)
  end
  return table.concat(kinds)
end

local is_any_special = request.fetch and call("EXISTS", $PAUSED, $LANE_COUNTS) > 0
for _, name in ipairs(request.fetch and request.fetch.order or {}) do
  if not (is_any_special and call_if_right_type("SISMEMBER", $PAUSED, name) == 1) then
    local has_lanes = is_any_special and call_if_right_type("HEXISTS", $LANE_COUNTS, name) == 1
    reply.queue, reply.kinds = name, fetch_from(name, has_lanes, request.fetch.most, request.fetch.room)
    if jobs[1] then
      break
    end
  end
end

reply.problems = problems[1] and problems
reply = cjson.encode(reply)
call("HSET", sessions, request.session, whole(request.number) .. " " .. whole(request.number) .. " " .. reply)
jobs[#jobs + 1] = reply
return jobs
