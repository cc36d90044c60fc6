-- A running job that blocks until a batch or another job ends. A batch may in turn wait for that job, as the job that
-- kept a member out, and neither would ever end. So each such wait is noted under what it waits for, which is
-- "batch:ID" or "job:JID". A note has the time at which its job started, so it counts only during that run.
local base, duplicates, records = require("base"), require("duplicates"), require("records")
local call = base.call

local NOTE_SECONDS, MOST_LOOKED_AT = "86400", 500

local function run_of(record)
  return record and record.state == "running" and base.exact(select(2, records.place(record)))
end

local function list_batches_of(jid, add)
  local record = records.read(jid)
  for _, waiter in ipairs(record and records.details(record).waiters or {}) do
    if waiter[1] == "member" then
      add("batch:" .. waiter[2])
    elseif waiter[1] == "duplicates" then
      local key = $DUPLICATES .. waiter[2]
      for number = 1, math.min(call("HGET", key, "count") + 0, MOST_LOOKED_AT) do
        local kind, id = unpack(cjson.decode(call("HGET", key, base.whole(number))))
        if kind == "member" and call("ZSCORE", $MEMBERS .. id, duplicates.stand_in(waiter[2], number)) then
          add("batch:" .. id)
        end
      end
    end
  end
end

local function list_what_waits_for(target, add)
  local kind, name = string.match(target, "^(%a+):(.*)")
  if kind == "job" then
    list_batches_of(name, add)
  else
    local outer = call("HGET", $BATCH .. name, "outer")
    add(outer and "batch:" .. outer)
  end
  local notes = call("HGETALL", $BLOCKED .. target)
  for at = 1, math.min(#notes, 2 * MOST_LOOKED_AT), 2 do
    add(run_of(records.read(notes[at])) == notes[at + 1] and "job:" .. notes[at])
  end
end

-- Note a job's wait, even on a full Redis, and look among the nearest things that wait for that job.
-- request  jid; target, what it waits for
-- Returns  1 if the target waits for the job, directly or through others
function scripts.note_wait(request)
  local run, found, is_found = run_of(records.read(request.jid)), { "job:" .. request.jid }, {}
  if not run then
    return 0
  end
  base.allow_writes_when_full()
  call("HSET", $BLOCKED .. request.target, request.jid, run)
  call("EXPIRE", $BLOCKED .. request.target, NOTE_SECONDS)
  local function add(target)
    if target and not is_found[target] then
      found[#found + 1], is_found[target] = target, true
    end
  end

  local at = 1
  while found[at] and #found <= MOST_LOOKED_AT and not is_found[request.target] do
    list_what_waits_for(found[at], add)
    at = at + 1
  end
  return is_found[request.target] and 1 or 0
end
