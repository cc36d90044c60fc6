-- What a master says of itself, and does about its peers.
local base = require("base")
local call, call_if_right_type, exact, whole, now = base.call, base.call_if_right_type, base.exact, base.whole, base.now

-- Say that a master is alive, restoring its registry entry if it was taken for dead.
-- request  identity, ttl; today, a date; counts, of the jobs processed and failed so far;
--          confirmed, the same two as of the last beat; fields, for the heartbeat's hash
-- ARGV[2]  its registry entry
-- Returns  a signal that someone left for it (or nil), its sessions, and 1 if Redis had lost its entry or hash
function scripts.heartbeat(request)
  local DAILY_TTL = "157680000"

  local identity, heartbeat = request.identity, $HEARTBEAT .. request.identity
  call("HDEL", $MISSING, identity) -- Being a removal, this also allows writes when Redis is full.
  local is_new = call("HSETNX", $REGISTRY, identity, ARGV[2])
  if is_new == 1 then
    call("SETNX", $FORMAT, $FORMAT_NUMBER)
  end

  -- Totals rather than increments, so that a beat that is repeated or late counts nothing twice.
  local counted = call("HMGET", heartbeat, "processed", "failed")
  is_new = counted[1] and is_new or 1
  for at, key in ipairs({ $PROCESSED, $FAILED }) do
    counted[at] = tonumber(counted[at] or request.confirmed[at])
    local more = request.counts[at] - counted[at]
    if more > 0 then -- Whatever another program has stored under these names must not stop the beat.
      redis.pcall("INCRBY", key, whole(more))
      redis.pcall("INCRBY", key .. ":" .. request.today, whole(more))
      call("EXPIRE", key .. ":" .. request.today, DAILY_TTL)
      counted[at] = counted[at] + more
    end
  end

  local fields = { "beat", exact(now()), "processed", whole(counted[1]), "failed", whole(counted[2]) }
  for name, value in pairs(request.fields) do
    table.insert(fields, name)
    table.insert(fields, value)
  end
  call("HSET", heartbeat, unpack(fields))
  call("PEXPIRE", heartbeat, base.milliseconds(request.ttl))
  call_if_right_type("SADD", $PROCESSES, identity)
  return { call("RPOP", heartbeat .. $SIGNALS_SUFFIX), call("HKEYS", $SESSIONS .. identity), is_new }
end

-- Replace the list of a master's running jobs. It is only for watching: nothing is restored from it.
-- request    identity, ttl; workers, their names, at most 1,000
-- ARGV[2..]  each worker's entry
function scripts.report_work(request)
  local fields = {}
  for position, worker in ipairs(request.workers) do
    fields[2 * position - 1], fields[2 * position] = worker, ARGV[1 + position]
  end
  for _, suffix in ipairs({ $WORK_SUFFIX, $OLD_WORK_SUFFIX }) do
    local key = $HEARTBEAT .. request.identity .. suffix
    call("DEL", key)
    if fields[1] then
      call("HSET", key, unpack(fields))
    end
    call("PEXPIRE", key, base.milliseconds(request.ttl))
  end
end

-- Look at every other master's heartbeat, and note which keys are missing.
-- request  identity, ours; lease, in seconds; ignore_lease, to look even if another master holds it
-- Returns  for each: identity, registry entry, ms that its key has left (negative if gone), how long it is missing
function scripts.check_peers(request)
  base.allow_writes_when_full()
  local leased = call("SET", $PEERS_LEASE, request.identity, "NX", "PX", base.milliseconds(request.lease))
  if not (leased or request.ignore_lease) then
    return {}
  end
  local registry, others = call("HGETALL", $REGISTRY), {}
  for at = 1, #registry, 2 do
    local identity = registry[at]
    if identity ~= request.identity then
      local left, age = call("PTTL", $HEARTBEAT .. identity), 0
      if left == -2 then
        call("HSETNX", $MISSING, identity, exact(now()))
        age = now() - call("HGET", $MISSING, identity)
      end
      others[#others + 1] = { identity, registry[at + 1], left, exact(age) }
    end
  end
  return others
end

-- Check once more that a master is dead, then fence off its workers and see which lists hold jobs.
-- request  identity; known_gone; if so most_left, the seconds that its key may still have;
--          if not grace, how long it must have been missing
-- Returns  nil if it lives; else its sessions, and for each list with jobs: key, queue, length
function scripts.fence_dead_master(request)
  local identity = request.identity
  local left = call("PTTL", $HEARTBEAT .. identity)
  if request.known_gone then
    if left > 1000 * request.most_left then
      return false
    end
  else
    local missing_since = call("HGET", $MISSING, identity)
    if left ~= -2 or not missing_since or now() - missing_since < request.grace then
      return false
    end
  end
  call("DEL", $HEARTBEAT .. identity, $FENCE .. identity)

  local lists, held = call("HGETALL", $LISTS .. identity), {}
  for at = 1, #lists, 2 do
    local length = call("LLEN", lists[at])
    if length > 0 then
      held[#held + 1] = { lists[at], lists[at + 1], length }
    end
  end
  return { call("HKEYS", $SESSIONS .. identity), held }
end

-- Remove every trace of a master whose lists are empty.
-- request  identity; only_if_silent, when another master is doing this and must leave it alone should it beat again
-- Returns  1, or 0 if it stays; then the problems
function scripts.unregister(request)
  local identity, heartbeat = request.identity, $HEARTBEAT .. request.identity
  base.allow_writes_when_full()
  if request.only_if_silent and call("EXISTS", heartbeat) == 1 then
    return { 0, base.problems }
  end
  local lists = call("HKEYS", $LISTS .. identity)
  for _, list in ipairs(lists) do
    if call("EXISTS", list) == 1 then
      return { 0, base.problems }
    end
  end
  for _, session in ipairs(call("HKEYS", $SESSIONS .. identity)) do
    require("sessions").forget(identity, session)
  end
  call("DEL", $LISTS .. identity, $FENCE .. identity, $SESSIONS .. identity, heartbeat)
  call("DEL", heartbeat .. $WORK_SUFFIX, heartbeat .. $OLD_WORK_SUFFIX, heartbeat .. $SIGNALS_SUFFIX)
  call_if_right_type("SREM", $PROCESSES, identity)
  call("HDEL", $MISSING, identity)
  call("HDEL", $REGISTRY, identity)
  for _, lease in ipairs({ $PEERS_LEASE, $REAPER_LEASE, $HISTORY_LEASE }) do
    if call("GET", lease) == identity then
      call("DEL", lease)
    end
  end
  return { 1, base.problems }
end

-- Take or renew the right to do what one master does for all.
-- It lapses by itself, and is void once its owner is unregistered.
-- request  key; identity; seconds, of the lease
-- Returns  the time if it is ours, else nil
function scripts.take_lease(request)
  base.allow_writes_when_full()
  local owner = call("GET", request.key)
  if owner and owner ~= request.identity and call("HEXISTS", $REGISTRY, owner) == 1 then
    return false
  end
  call("SET", request.key, request.identity, "PX", base.milliseconds(request.seconds))
  return exact(now())
end

local function any_master_has_hooks()
  local entries = call("HGETALL", $REGISTRY)
  for at = 2, #entries, 2 do
    local ok, entry = pcall(cjson.decode, entries[at])
    if ok and type(entry) == "table" and entry.has_finish_hooks then
      return true
    end
  end
  return false
end

-- Say which endings of an app's jobs need a hook job, for those who end a job without having the app.
-- request  hooks, a FinishHooks of finish_hooks.py or "" for each job's name
-- Returns  1, or 0 if it has to be said again: no job needs fewer hook jobs while a master that has hooks is registered
function scripts.declare_finish_hooks(request)
  local is_done = 1
  base.allow_writes_when_full()
  for name, hooks in pairs(request.hooks) do
    if hooks ~= "all" and call_if_right_type("HGET", $FINISH_HOOKS, name) == "all" and any_master_has_hooks() then
      is_done = 0
    elseif hooks == "" then
      call_if_right_type("HDEL", $FINISH_HOOKS, name)
    else
      call_if_right_type("HSET", $FINISH_HOOKS, name, hooks)
    end
  end
  return is_done
end

-- A worker that has no on_finish hooks has fetched a hook job. If no master has any, no more such jobs are made.
-- request  name, of the job that has ended
-- Returns  1 if the hook job is to be left to another master, else 0
function scripts.is_hook_job_wanted(request)
  if call_if_right_type("HGET", $FINISH_HOOKS, request.name) ~= "all" then
    return 0
  elseif any_master_has_hooks() then
    return 1
  end
  call("HDEL", $FINISH_HOOKS, request.name)
  return 0
end

-- Add a sample to the history, once however often it is sent. A full Redis refuses this.
-- request    identity; number, which is larger than that of any sample before it; kind; levels; age, in seconds; names
-- ARGV[2..]  each name's cell
function scripts.write_history(request)
  local key, cells = $HISTORY_WRITTEN .. request.identity, {}
  if tonumber(call("GET", key) or 0) >= request.number then
    return
  end
  call("SET", key, whole(request.number), "EX", whole($LONGEST_UNWRITTEN))
  for at = 2, #ARGV do
    cells[at - 1] = cmsgpack.unpack(ARGV[at])
  end
  require("history").add(request.kind, request.levels, now() - request.age, request.names, cells)
end
