-- Small questions about the server, the queues and the masters.
local base = require("base")
local call, call_if_right_type, exact, whole, now = base.call, base.call_if_right_type, base.exact, base.whole, base.now

-- Returns  the server's time, as every script sees it
function scripts.time()
  return exact(now())
end

-- Whether any of these queues has a job and is not paused.
-- ARGV[2..]  the queues' names
-- Returns    1, or nil
function scripts.any_job()
  local STEP = 1000
  for first = 2, #ARGV, STEP do
    local keys = {}
    for at = first, math.min(first + STEP - 1, #ARGV) do
      keys[#keys + 1] = $QUEUE .. ARGV[at]
    end
    if call("EXISTS", unpack(keys)) > 0 then -- So an idle look is one command.
      for step, key in ipairs(keys) do
        local has_job = (call_if_right_type("LLEN", key) or 0) > 0
        if has_job and call_if_right_type("SISMEMBER", $PAUSED, ARGV[first + step - 1]) ~= 1 then
          return 1
        end
      end
    end
  end
  return false
end

-- Whether a --burst master has anything left to do.
-- request  queues, the master's
-- Returns  how many jobs are in them (unless paused), waiting on a limit for them, or due or to be released anywhere
function scripts.backlog(request)
  local count = call_if_right_type("ZCARD", $BATCH_WORK) or 0
  for _, key in ipairs({ $SCHEDULE, $RETRY }) do
    count = count + (call_if_right_type("ZCOUNT", key, "-inf", exact(now())) or 0)
  end
  for _, queue in ipairs(request.queues) do
    if call_if_right_type("SISMEMBER", $PAUSED, queue) ~= 1 then
      count = count + (call_if_right_type("LLEN", $QUEUE .. queue) or 0)
        + (call_if_right_type("HGET", $WAITING_COUNTS, queue) or 0)
        + math.abs(call_if_right_type("HGET", $LANE_COUNTS, queue) or 0)
    end
  end
  return count
end

-- How many jobs each place holds. One whose key has the wrong type holds none.
-- request  places
function scripts.sizes(request)
  local sizes = {}
  for position, place in ipairs(request.places) do
    local is_list = place.kind == "queue" or place.kind == "working"
    sizes[position] = call_if_right_type(is_list and "LLEN" or "ZCARD", place.key) or 0
  end
  return sizes
end

-- The job that has been longest on each of these lists. It stops early once it has read 64 times `most_bytes`.
-- request    newest, for the job that came last instead; most_bytes, above which a job is abridged
-- ARGV[2..]  the lists
-- Returns    for the first few lists, at least one: its length, that job or nil, and the job's true size
function scripts.ends_of_lists(request)
  local most_bytes, found, bytes = request.most_bytes, {}, 0
  for at = 2, #ARGV do
    local length = call_if_right_type("LLEN", ARGV[at]) or 0
    local job = length > 0 and call("LINDEX", ARGV[at], request.newest and "0" or "-1")
    local size = job and #job or 0
    found[at - 1], bytes = { length, job and require("payloads").abridged(job, most_bytes), size }, bytes + size
    if bytes > 64 * most_bytes then
      break
    end
  end
  return found
end

-- Which of these working lists hold jobs and belong to no master.
-- ARGV[2..]  the lists
-- Returns    the key and length of each
function scripts.unnamed_lists()
  local owners, named, found = call("HKEYS", $REGISTRY), {}, {}
  for _, identity in ipairs(call("SMEMBERS", $PROCESSES)) do
    if call("EXISTS", $HEARTBEAT .. identity) == 1 then -- Its next beat restores a registry entry that was deleted.
      owners[#owners + 1] = identity
    end
  end
  for _, identity in ipairs(owners) do
    for _, list in ipairs(call("HKEYS", $LISTS .. identity)) do
      named[list] = true
    end
  end
  for at = 2, #ARGV do
    local list = ARGV[at]
    local length = named[list] and 0 or call("LLEN", list)
    if length > 0 then
      found[#found + 1] = { list, length }
    end
  end
  return found
end

-- Find out whether this server's scripts can do what forkfetch's do. It changes nothing.
-- Returns  what they cannot do, and the fix; or nil
function scripts.try_scripting()
  local found, reply = pcall(redis.call, "EXISTS", $FORMAT)
  if not found then
    return "cannot use a key that they do not declare (" .. tostring(type(reply) == "table" and reply.err or reply)
      .. "). On Dragonfly, start it with --default_lua_flags=allow-undeclared-keys. Behind a proxy, set a namespace."
  end
  for name, use in pairs({
    cjson = function() return cjson.encode({}) end,
    ["redis.sha1hex"] = function() return redis.sha1hex("") end,
    unpack = function() return unpack({}) end,
  }) do
    if not pcall(use) then
      return "have no " .. name .. ". Use Redis 6.2 or later, or Valkey."
    end
  end
  return false
end
