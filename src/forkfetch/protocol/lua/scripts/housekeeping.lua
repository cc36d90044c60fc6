-- What falls due with time.
local base = require("base")
local call, call_if_right_type, exact, whole, now = base.call, base.call_if_right_type, base.exact, base.whole, base.now

local MOST_LIMITS = 100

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

-- All that an idle housekeeper needs to know.
-- request  within, how many seconds to look ahead
-- Returns  the time; the size of the dead set; whether a running job is cancelled; when schedule, retry, the limits,
--          the work on batches and the schedules are next due ("inf": not so soon)
function scripts.next_due(request)
  local horizon = now() + request.within
  local reply = { exact(now()), call_if_right_type("ZCARD", $DEAD) or 0, call("EXISTS", $CANCELLING) }
  for _, key in ipairs({ $SCHEDULE, $RETRY, $LIMITS, $BATCH_WORK, $SCHEDULES }) do
    local first = call_if_right_type("ZRANGEBYSCORE", key, "-inf", exact(horizon), "WITHSCORES", "LIMIT", "0", "1")
    reply[#reply + 1] = first and first[2] or "inf"
  end
  return reply
end

-- Read the first jobs that are due. A job that is too large to read goes to its queue here, to be judged when fetched.
-- request  source, a sorted set; most, to return; largest, the size that can be read
-- Returns  the jobs; then the problems
function scripts.due_jobs(request)
  local jobs = {}
  for _, text in ipairs(oldest(request.source.key, now(), request.most)) do
    if #text <= request.largest then
      jobs[#jobs + 1] = text
    else
      local job = require("payloads").describe(text)
      local move = { to = "back", queue = job.queue or "default", jid = job.jid, name = job.name }
      base.allow_writes_when_full()
      require("moves").make(request.source, move, text, "", "")
    end
  end
  return { jobs, base.problems }
end

-- Drop some of the oldest dead jobs that are over the cap.
-- request  cap
-- Returns  the jobs dropped, abridged
function scripts.trim_dead(request)
  local over = call("ZCARD", $DEAD) - request.cap
  if over <= 0 then
    return {}
  end
  local dropped = oldest($DEAD, math.huge, math.min(over, base.budget))
  call("ZREMRANGEBYRANK", $DEAD, "0", whole(#dropped - 1))
  for position, text in ipairs(dropped) do
    require("endings").forget_dead(text)
    dropped[position] = require("payloads").abridged(text, 65536)
  end
  return dropped
end

-- Look at the limits that are due: wake the waiters that fit, or send all of them back to be judged anew.
-- Returns  nothing; then the problems
function scripts.wake_limits()
  local look_at = require("limits").look_at
  base.allow_writes_when_full()
  for _, id in ipairs(call("ZRANGEBYSCORE", $LIMITS, "-inf", exact(now()), "LIMIT", "0", whole(MOST_LIMITS))) do
    if base.budget > 0 and not base.try_or_report("wake the jobs that wait on " .. id, look_at, id) then
      call("ZADD", $LIMITS, exact(now() + 5), id)
    end
  end
  return { false, base.problems }
end

-- Have every waiter of these limits judged anew.
-- ARGV[2..]  the limits' ids
function scripts.recheck_limits()
  base.allow_writes_when_full()
  for at = 2, #ARGV do
    local id, scans = ARGV[at], {}
    for _, queue in ipairs(call("ZRANGE", $WAITING_QUEUES .. id, "0", "-1")) do
      scans[queue] = { score_text = "-inf" }
    end
    if next(scans) then
      call("HSET", $LIMIT .. id, "rechecks", cjson.encode(scans))
      call("ZADD", $LIMITS, exact(now()), id)
    end
  end
end

-- Note that a master with this set of limits is running.
-- request  hash, of those limits; ttl, for how many seconds that holds
-- Returns  the versions that no running master has any more
function scripts.renew_version(request)
  base.allow_writes_when_full()
  require("limits").renew_version(request)
  return (call("ZRANGEBYSCORE", $LIMIT_VERSIONS, "-inf", exact(now())))
end

-- A page of one master's running jobs that are to be stopped. It also forgets the plain jobs that have succeeded.
-- request    lists, the prefix of that master's working lists; cursor
-- ARGV[2..]  some jids that the last look did not find on their lists
-- Returns    the next cursor; for each job, its jid and its working list
function scripts.cancelling_here(request)
  local prefix, found, exists = request.lists, {}, {}
  local function forget(jid)
    if call_if_right_type("HEXISTS", $RECORDS, jid) ~= 1 then -- Else its ending does this.
      call("HDEL", $CANCELLING, jid)
    end
  end

  for at = 2, #ARGV do
    forget(ARGV[at])
  end
  local page = redis.pcall("HSCAN", $CANCELLING, request.cursor, "COUNT", "1000")
  local cursor, fields = unpack(page.err and { "0", call("HGETALL", $CANCELLING) } or page) -- HSCAN may be forbidden.
  for at = 1, #fields, 2 do
    local jid, list = fields[at], fields[at + 1]
    exists[list] = exists[list] or call("EXISTS", list)
    if exists[list] == 0 then
      forget(jid)
    elseif string.sub(list, 1, #prefix) == prefix then
      found[#found + 1] = { jid, list }
    end
  end
  return { cursor, found }
end
