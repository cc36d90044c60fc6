-- A job's record, and the tombstone that it leaves if its payload is out of reach. docs/protocol.md has the format.
-- A `job` here is what payloads.lua gives: it has a jid, and a token that may be empty.
local base = require("base")
local call, call_if_right_type = base.call, base.call_if_right_type
local find, sub = string.find, string.sub
local records = {}

local STATE_IN = { schedule = "scheduled", retry = "retrying", queue = "queued", waiting = "queued",
  suspects = "queued", working = "running", dead = "dead" }

local function parse(jid, text)
  local token, lock, details, state, rest = string.match(text or "", "^(%x*) (%S*) ([^\n]*)\n(%a+) ()")
  return token and { jid = jid, token = token, lock = lock, details = details, state = state,
    whereabouts = sub(text, rest) }
end

local function written(record)
  return record.token .. " " .. record.lock .. " " .. record.details .. "\n"
    .. record.state .. " " .. record.whereabouts
end

local function write(record)
  call("HSET", $RECORDS, record.jid, written(record))
end

function records.read(jid)
  return parse(jid, call_if_right_type("HGET", $RECORDS, jid))
end

-- A jid can be used again, so a record is a job's own only if their tokens match.
function records.of(job)
  local record = job.jid and records.read(job.jid)
  return record and record.token == job.token and record or nil
end

-- The texts of many jobs' records, in one command. A job with no record has `false`.
local function texts_of(jids, tokens)
  local texts = jids[1] and call_if_right_type("HMGET", $RECORDS, unpack(jids)) or {}
  for at = 1, #texts do
    texts[at] = texts[at] and find(texts[at], tokens[at], 1, true) == 1 and texts[at]
  end
  return texts
end

-- What an ending needs of each: its jid, lock and details. Jobs that end together mostly differ only in their tokens.
function records.of_each(jids, tokens)
  local found, last, last_rest = texts_of(jids, tokens), nil, nil
  for at = 1, #found do
    local text, after_token = found[at], #tokens[at] + 1
    if text and not (last and find(text, last_rest, after_token, true) == after_token) then
      last, last_rest = parse(jids[at], text), sub(text, after_token)
    end
    found[at] = text and last and { jid = jids[at], lock = last.lock, details = last.details } or false
  end
  return found
end

-- A fetch changes only the second line of a record, so it parses none. A dead job's record is left out.
function records.first_lines(jids, tokens)
  local found = texts_of(jids, tokens)
  for at = 1, #found do
    local text = found[at]
    local newline = text and find(text, "\n", 1, true)
    found[at] = newline and sub(text, newline + 1, newline + 4) ~= "dead" and sub(text, 1, newline)
  end
  return found
end

-- Only to read: the jobs of one name mostly share their details, which are decoded once.
local decoded = {}
function records.details(record)
  decoded[record.details] = decoded[record.details] or cjson.decode(record.details)
  return decoded[record.details]
end

-- A change to `false` removes that detail.
function records.change(record, changes)
  local details = cjson.decode(record.details)
  for name, value in pairs(changes) do
    details[name] = value or nil
  end
  record.details = cjson.encode(details)
  write(record)
end

-- A "duplicates" waiter stays first. It then follows a replaced job first, and the job's other waiters can join it.
function records.add_waiter(record, waiter)
  local waiters = { unpack(records.details(record).waiters or {}) }
  table.insert(waiters, waiter[1] == "duplicates" and 1 or #waiters + 1, waiter)
  records.change(record, { waiters = waiters })
end

-- The place, and when the job went there.
function records.place(record)
  local moved_at, place = string.match(record.whereabouts, "^(%S+) (.*)")
  return cjson.decode(place), tonumber(moved_at)
end

function records.payload(record)
  return call_if_right_type("HGET", $PAYLOADS, record.jid) or nil
end

local last_place, last_whereabouts = {}, nil -- The jobs of one script mostly share a place.
local function put_in(record, place)
  if place.key ~= last_place.key or place.queue ~= last_place.queue then
    last_place, last_whereabouts = place, base.exact(base.now()) .. " " .. cjson.encode({ kind = place.kind,
      key = place.key, queue = place.queue, lane = place.lane, limit = place.limit })
  end
  record.state, record.whereabouts = STATE_IN[place.kind], last_whereabouts
  return record
end

-- A job that had ended is to run again, so what was set to lapse with its result must not.
local function reopen(record)
  call("DEL", $RESULT .. record.jid, $ENDED .. record.jid)
  if records.details(record).has_notes then
    call("PERSIST", $NOTES .. record.jid)
  end
end

-- For new jobs that are in one place, and share their details and their lock, if any.
function records.create(jobs, texts, place, details, lock)
  local record, fields, copies = put_in({ lock = lock or "", details = cjson.encode(details) }, place), {}, {}
  for at, job in ipairs(jobs) do
    record.jid, record.token = job.jid, job.token
    fields[2 * at - 1], fields[2 * at] = job.jid, written(record)
    copies[2 * at - 1], copies[2 * at] = job.jid, texts[at]
    if details.has_notes then
      call("PERSIST", $NOTES .. job.jid)
    end
  end
  call("HSET", $RECORDS, unpack(fields))
  call("HSET", $PAYLOADS, unpack(copies))
  return record
end

-- For a job that came with no record, and turns out to need one. `wanted` is a NewRecord of records.py.
-- Returns nil if another job has its jid.
function records.adopt(job, text, place, wanted)
  if not records.read(job.jid) then
    local has_notes = call("EXISTS", $NOTES .. job.jid) == 1 or nil
    local details = { name = wanted.name, ttl = wanted.ttl, has_notes = has_notes }
    local record = records.create({ job }, { text }, place, details, wanted.lock)
    reopen(record)
    return record
  end
end

-- `text` is the payload, if the move has changed it.
function records.move(record, place, text)
  if record.state == "dead" and place.kind ~= "dead" then
    reopen(record)
  end
  write(put_in(record, place))
  if text then
    call("HSET", $PAYLOADS, record.jid, text)
  end
end

-- The same in one command, for those jobs of a fetch that have a first line.
function records.move_fetched(jids, first_lines, list)
  local moved, fields, count = put_in({}, list), {}, 0
  local second_line = moved.state .. " " .. moved.whereabouts
  for at = 1, #jids do
    if first_lines[at] then
      fields[count + 1], fields[count + 2], count = jids[at], first_lines[at] .. second_line, count + 2
    end
  end
  if count > 0 then
    call("HSET", $RECORDS, unpack(fields))
  end
end

function records.delete_each(deleted, have_succeeded)
  local jids = {}
  for at, record in ipairs(deleted) do
    jids[at] = record.jid
    local details = records.details(record)
    if details.checkpoint then
      call("DEL", $CHECKPOINT .. record.jid)
    end
    if details.additions then
      require("additions").forget(details.additions, have_succeeded)
    end
  end
  if jids[1] then
    call("HDEL", $RECORDS, unpack(jids))
    call_if_right_type("HDEL", $PAYLOADS, unpack(jids))
  end
end

-- What a payload, its record and its tombstone have in common.
function records.id(job)
  return job.token .. "|" .. job.jid
end

local has_tombstones
function records.any_tombstones()
  if has_tombstones == nil then
    has_tombstones = call("TYPE", $TOMBSTONES).ok == "zset"
  end
  return has_tombstones
end

function records.add_tombstone(record)
  call("ZADD", $TOMBSTONES, base.exact(base.now()), records.id(record))
  has_tombstones = true
end

-- `job` may be nil.
function records.has_tombstone(job)
  return job and job.token ~= "" and records.any_tombstones() and call("ZSCORE", $TOMBSTONES, records.id(job))
end

function records.remove_tombstone(job)
  call("ZREM", $TOMBSTONES, records.id(job))
end

return records
