-- The steps of the migration to format 3, and all that Lua knows of the earlier formats.
-- Every request has its master's `identity`, the `token` of that master's present pass, and the `lease` in seconds.
-- Every script returns nil, and changes nothing, unless that pass has the lease and no master is beating.
local base, places, records = require("base"), require("places"), require("records")
local call, call_if_right_type, whole = base.call, base.call_if_right_type, base.whole

local OLD = $PREFIX .. "forkfetch:"
local STATUS, INDEX, WITHDRAWN, CHECKPOINTS = OLD .. "status:", OLD .. "index", OLD .. "withdrawn", OLD .. "checkpoints"
local LOCK, LOCKS, HELD = OLD .. "lock:", OLD .. "locks", OLD .. "held:"
local IS_UNFINISHED = { scheduled = true, queued = true, running = true, retrying = true }

local function any_master_beats()
  for _, identity in ipairs(call("HKEYS", $REGISTRY)) do
    if call("EXISTS", $HEARTBEAT .. identity) == 1 then
      return true
    end
  end
end

-- This is each script's first write, so a full Redis refuses the whole step.
local function take_lease(request)
  local ends = base.exact(base.now() + request.lease)
  return call("HSET", $MIGRATION, "identity", request.identity, "token", request.token, "ends", ends)
end

local function renew_lease(request)
  return call("GET", $FORMAT) == $FORMAT_WHILE_MIGRATING and call("HGET", $MIGRATION, "token") == request.token
    and not any_master_beats() and take_lease(request)
end

-- Take the lease, and set the format, so that no process of any release connects to data that is half migrated.
-- Returns  the place whose list is staged, as JSON, or ""
function scripts.begin(request)
  local format = call("GET", $FORMAT)
  local identity, ends, staged = unpack(call("HMGET", $MIGRATION, "identity", "ends", "place"))
  local is_earlier = format == $FORMAT_WHILE_MIGRATING or tonumber(format or 0) < tonumber($FORMAT_NUMBER)
  if not is_earlier or identity and identity ~= request.identity and tonumber(ends) > base.now()
    or any_master_beats() then
    return false
  end
  take_lease(request)
  call("SET", $FORMAT, $FORMAT_WHILE_MIGRATING)
  return call("EXISTS", $STAGED) == 1 and staged or ""
end

-- request  places, only one; cursor and count, as paging.lua takes them
-- Returns  the next cursor, which is "0" at the end; the entries
function scripts.read(request)
  local entries = {}
  local _, cursor = require("paging").read(request, function(_, entry)
    entries[#entries + 1] = entry
  end)
  return renew_lease(request) and { cursor, entries }
end

-- A list is rewritten by renaming it, and returning its entries to its front, the newest first. That takes the same
-- time for each entry in any backlog, needs no cursor, and leaves the jobs that are pushed meanwhile behind the rest.
-- request  place
function scripts.stage(request)
  if not renew_lease(request) then
    return false
  elseif call("EXISTS", request.place.key) == 1 and call("EXISTS", $STAGED) == 0 then
    call("HSET", $MIGRATION, "place", cjson.encode(request.place))
    call("RENAME", request.place.key, $STAGED)
  end
  return 1
end

-- `job` is a Job of jobs.py.
local function create_record(job, text, place)
  local old = call_if_right_type("HMGET", STATUS .. job.jid, "status", "ttl", "callback_of", "batch", "notes") or {}
  local status, ttl, callback_of, batch, notes = old[1], tonumber(old[2] or 0), old[3], old[4], old[5]
  local details = { name = job.name, ttl = ttl ~= 0 and ttl or job.ttl, has_notes = notes and true or nil }
  if place.kind ~= "dead" then
    local waiters = { callback_of and { "callback", callback_of } or nil }
    waiters[#waiters + 1] = batch and { "member", batch } or nil
    details.waiters = waiters[1] and waiters
    local lock = job.is_debounced and call_if_right_type("HMGET", LOCK .. job.lock, "jid", "overdue_at") or {}
    details.overdue_at = lock[1] == job.jid and lock[2] or nil
    details.replaced_by = lock[1] ~= job.jid and lock[1] or nil
  elseif IS_UNFINISHED[status] then -- Another program has buried the job, which is left for the reaper to end.
    return
  end
  local checkpoint = call_if_right_type("HGET", $CHECKPOINT .. job.jid, "value")
  details.checkpoint = checkpoint and { "", "0" } or nil
  records.create({ job }, { text }, place, details, job.lock)
  if checkpoint then
    call("SET", $CHECKPOINT .. job.jid, checkpoint)
    call_if_right_type("ZREM", CHECKPOINTS, job.jid)
    base.spend(checkpoint)
  end
  call_if_right_type("HDEL", INDEX, job.jid)
end

local function create_record_or_tombstone(job, entry, place)
  local text, queue = places.read_entry(place, entry)
  if call_if_right_type("ZSCORE", WITHDRAWN, job.withdrawn_as) then
    records.add_tombstone(job)
    call("ZREM", WITHDRAWN, job.withdrawn_as)
  elseif not (records.has_tombstone(job) or records.read(job.jid)) then
    create_record(job, text, queue and places.waiters(place.limit, place.lane, queue) or place)
  end
end

-- Return the newest entries of the staged list to their place.
-- request    place; jobs, for each entry a Job of jobs.py, or false if it needs no record
-- ARGV[2..]  the entries as they are to be, newest first
function scripts.unstage(request)
  if not renew_lease(request) then
    return false
  end
  for at, job in ipairs(request.jobs) do
    if job then
      create_record_or_tombstone(job, ARGV[1 + at], request.place)
    end
  end
  call("RPUSH", request.place.key, unpack(ARGV, 2))
  call("LTRIM", $STAGED, whole(#request.jobs), "-1")
  return 1
end

-- Replace entries of a sorted set, unless Sidekiq has moved them since they were read.
-- request    place; jobs, as for `unstage`
-- ARGV[2..]  for each, the entry as it is and as it is to be
function scripts.replace_in_set(request)
  if not renew_lease(request) then
    return false
  end
  for at, job in ipairs(request.jobs) do
    local old, new = ARGV[2 * at], ARGV[2 * at + 1]
    local score = call("ZSCORE", request.place.key, old)
    if score then
      if job then
        create_record_or_tombstone(job, new, request.place)
      end
      call("ZADD", request.place.key, score, new)
      call("ZREM", request.place.key, old)
    end
  end
  return 1
end

-- request    field
-- ARGV[2..]  for each of some hashes: its key, and the field's value as it is and as it is to be
function scripts.replace_fields(request)
  if not renew_lease(request) then
    return false
  end
  for at = 2, #ARGV, 3 do
    if call("HGET", ARGV[at], request.field) == ARGV[at + 1] then
      call("HSET", ARGV[at], request.field, ARGV[at + 2])
    end
  end
  return 1
end

-- These convert the keys that outlast the jobs' migration. Each deletes its key last, so one that fails keeps the key.
local convert = {}

-- The job was in no place. It is lost, or an old producer has just enqueued it, and the reaper finds out which.
local function create_record_unseen(jid, name)
  local place, text = string.match(call_if_right_type("HGET", INDEX, jid) or "", "^%S+ ([^\n]*)\n(.*)")
  place = place and cjson.decode(place) or {}
  local queue = text and require("payloads").describe(text).queue or "default"
  create_record({ jid = jid, token = "", name = name }, text or "", places.queue(queue, place.lane))
  if not text then
    call("HDEL", $PAYLOADS, jid)
  end
  base.spend(text or "")
  return records.read(jid)
end

function convert.status(jid)
  local key, lifetime = STATUS .. jid, call("PTTL", STATUS .. jid)
  local status, name, value, notes = unpack(call("HMGET", key, "status", "name", "value", "notes"))
  assert(lifetime ~= -1 or name and IS_UNFINISHED[status], "it has no expiry, and is not an unfinished job's")
  local record = records.read(jid) or IS_UNFINISHED[status] and create_record_unseen(jid, name)
  local is_unfinished = record and record.state ~= "dead"
  if notes then
    call("DEL", $NOTES .. jid)
    for number = 1, notes do
      local note = call("HGET", key, "note " .. whole(number))
      call("RPUSH", $NOTES .. jid, note)
      base.spend(note)
    end
  end
  if is_unfinished then
    call("DEL", $ENDED .. jid)
  elseif lifetime > 0 then
    call("PEXPIRE", $NOTES .. jid, whole(lifetime))
    if status then
      local last_error = status == "dead" and { string.match(value, "^([%w_]+): (.*)") } or {}
      local head = cjson.encode({ status, name, unpack(last_error) })
      call("SET", $RESULT .. jid, head .. "\n" .. value, "PX", whole(lifetime))
    end
  end
  base.spend(value or "")
  call("DEL", key)
end

local function without_cut_character(text)
  return #text < 200 and text or string.gsub(text, "[\192-\255][\128-\191]*$$", "")
end

-- A lock whose job was in no place is freed, as the reaper of an earlier release would have freed it.
function convert.lock(digest)
  local key, lifetime = LOCK .. digest, call("PTTL", LOCK .. digest)
  local jid, name, type, args, kwargs = unpack(call("HMGET", key, "jid", "name", "type", "args", "kwargs"))
  assert(lifetime == -2 or jid and name and type, "it names no job")
  local record = jid and records.read(jid)
  if type == "until_expired" or record and record.lock == digest and record.state ~= "dead" then
    args, kwargs = args or "", kwargs ~= "" and kwargs or "{}"
    args = "[" .. without_cut_character(args) .. (#args < 200 and "]" or "")
    local label = cjson.encode({ name = name, type = type, args = args, kwargs = (without_cut_character(kwargs)) })
    local claim = { lock = { unique_digest = digest, ttl = lifetime >= 0 and lifetime / 1000 }, label = label }
    require("locks").take(claim, jid)
  end
  base.spend("")
  call_if_right_type("ZREM", LOCKS, digest)
  call("DEL", key)
end

-- Each checkpoint whose job was in some place is a string by now.
function convert.checkpoint(jid)
  if call("TYPE", $CHECKPOINT .. jid).ok == "hash" then
    call("DEL", $CHECKPOINT .. jid)
  end
end

function convert.held(holder)
  for _, limit in ipairs(call("HKEYS", HELD .. holder)) do
    call_if_right_type("ZREM", $PERMITS .. limit, holder)
  end
  call("DEL", HELD .. holder)
end

-- These were a master's sessions.
function convert.batches(identity)
  call("DEL", OLD .. "batches:" .. identity)
end

-- Convert as many keys of one kind as the budget allows.
-- request    kind
-- ARGV[2..]  the keys
-- Returns    how many it got through; and for each that it could not read, the key and why
function scripts.convert_keys(request)
  if not renew_lease(request) then
    return false
  end
  local count, unread = 0, {}
  while ARGV[count + 2] and base.budget > 0 do
    local key = ARGV[count + 2]
    local ok, reason = base.try(convert[request.kind], string.sub(key, #OLD + #request.kind + 2))
    unread[#unread + 1] = not ok and { key, reason } or nil
    count, base.budget = count + 1, base.budget - 1
  end
  return { count, unread }
end

function scripts.finish(request)
  if not renew_lease(request) then
    return false
  end
  for old, new in pairs({ heard = $FINISH_HOOKS, rulebooks = $LIMIT_VERSIONS }) do
    if call("EXISTS", OLD .. old) == 1 and call("EXISTS", new) == 0 then
      call("RENAME", OLD .. old, new)
    end
  end
  call("DEL", OLD .. "heard", OLD .. "rulebooks", INDEX, WITHDRAWN, CHECKPOINTS, LOCKS, $MIGRATION)
  call("SET", $FORMAT, $FORMAT_NUMBER)
  return 1
end
