-- Opening and ending a worker's session, and reading the working lists that it has left.
local base = require("base")
local call, whole = base.call, base.whole

-- Each of a session's working lists, as its key and its queue. Their keys start with `prefix` and a colon or a slash.
local function lists_of(request)
  local registered, lists = call("HGETALL", $LISTS .. request.identity), {}
  for at = 1, #registered, 2 do
    local start = string.sub(registered[at], 1, #request.prefix + 1)
    if start == request.prefix .. ":" or start == request.prefix .. "/" then
      lists[#lists + 1] = { registered[at], registered[at + 1] }
    end
  end
  return lists
end

-- Let a session make exchanges.
-- request  identity, session; number, which its next exchange follows
-- Returns  1, or 0 if the master is not registered and beating
function scripts.open(request)
  local identity, session = request.identity, request.session
  if tonumber(require("sessions").numbers(identity, session) or -1) >= request.number then -- It is a repeat, or late.
    return (call("SISMEMBER", $FENCE .. identity, session))
  elseif call("HEXISTS", $REGISTRY, identity) == 0 or call("EXISTS", $HEARTBEAT .. identity) == 0 then
    return 0
  end
  base.allow_writes_when_full()
  call("HSET", $SESSIONS .. identity, session, whole(request.number) .. " " .. whole(request.number) .. " 0 0 ")
  call("SADD", $FENCE .. identity, session)
  return 1
end

-- Take a session out of the fence, which voids any exchange that is still on its way.
-- request  identity, session, prefix
-- Returns  the numbers of its last whole exchange and its last fetch, or nil for each; the hash of its holders; and for
--          each of its lists that has jobs: key, queue, length
function scripts.seal(request)
  call("SREM", $FENCE .. request.identity, request.session)
  local last, last_fetch = require("sessions").numbers(request.identity, request.session)
  local held = {}
  for _, list in ipairs(lists_of(request)) do
    list[3] = call("LLEN", list[1])
    held[#held + 1] = list[3] > 0 and list or nil
  end
  local holders = call("HGETALL", $HOLDERS .. request.identity .. ":" .. request.session)
  return { last or false, last_fetch or false, holders, held }
end

-- Forget a sealed session whose lists are empty.
-- request  identity, session, prefix
-- Returns  1, or 0 if a list still holds a job; then the problems
function scripts.close(request)
  call("SREM", $FENCE .. request.identity, request.session)
  for _, list in ipairs(lists_of(request)) do
    if call("EXISTS", list[1]) == 1 then
      return { 0, base.problems }
    end
    call("HDEL", $LISTS .. request.identity, list[1])
  end
  require("sessions").forget(request.identity, request.session)
  return { 1, base.problems }
end

-- Read the newest jobs on a working list.
-- request  key; skip, how many of the newest to pass over; most_jobs, give or take a few; most_bytes, of them together;
--          largest, the size up to which the first is read even so
-- Returns  how many jobs there are after those skipped, and then the ones read, newest first
function scripts.read_list(request)
  local length, jobs, bytes = call("LLEN", request.key) - request.skip, {}, 0
  while #jobs < math.min(length, request.most_jobs) and bytes < request.most_bytes do
    local first = request.skip + #jobs
    for _, job in ipairs(call("LRANGE", request.key, whole(first), whole(first + math.min(#jobs, 19)))) do
      bytes = bytes + #job
      if bytes > (jobs[1] and request.most_bytes or request.largest) then
        return { length, jobs }
      end
      jobs[#jobs + 1] = job
    end
  end
  return { length, jobs }
end

-- Return the newest job on a working list to its queue, if it is too large to read. Whoever fetches it judges it.
-- request  source; largest, the size that can be read; guard, without which nothing moves
-- Returns  1 if it moved, else 0; then the problems
function scripts.give_back_unread(request)
  base.allow_writes_when_full()
  local text = require("sessions").allows(request.guard) and call("LINDEX", request.source.key, "0") or ""
  if #text > request.largest then
    require("moves").give_back_newest(request.source)
  end
  return { #text > request.largest and 1 or 0, base.problems }
end
