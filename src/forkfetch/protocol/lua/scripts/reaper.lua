-- The reaper lists the ids of all records and tombstones, strikes off each id that it finds in a place, and ends the
-- rest. With `in_redis`, the ids that it has yet to find are in the sorted set `unseen`. Otherwise they go to the
-- housekeeper.
-- Two passes overlap if a master stalls past its lease, so an id's score there is when the pass that listed it `began`.
local base, records = require("base"), require("records")
local call, call_if_right_type, exact, whole = base.call, base.call_if_right_type, base.exact, base.whole

local UNSEEN_SECONDS, MOST_IN_COMMAND = "86400", 1000
local LOST = { status = "cancelled", value = "it was lost: something other than forkfetch took it from Redis" }
local BURIED = { status = "dead", value = "something other than forkfetch moved it to the dead set" }

local function add_unseen(request, ids)
  for _, id in ipairs(ids) do
    call("ZADD", $UNSEEN, exact(request.began), id)
  end
  call("EXPIRE", $UNSEEN, UNSEEN_SECONDS)
end

local function strike_off(_, ids)
  for first = 1, #ids, MOST_IN_COMMAND do
    call("ZREM", $UNSEEN, unpack(ids, first, math.min(first + MOST_IN_COMMAND - 1, #ids)))
  end
end

-- Returns the ids that the housekeeper is to get.
local function hand_over(request, store, ids)
  if not request.in_redis then
    return ids
  end
  base.allow_writes_when_full()
  store(request, ids)
  return {}
end

-- One page of the ids.
-- request  cursor, count, in_redis, began; of, which is "records", "tombstones", or "locks" for their owners' records
-- Returns  the next cursor; how many ids there were; how many of those have no token; the ids
function scripts.list_ids(request)
  local key = request.of == "records" and $RECORDS or request.of == "locks" and $LOCKS or $TOMBSTONES
  local command, ids, without_token = key == $RECORDS and "HSCAN" or "ZSCAN", {}, 0
  local scan = call("EXISTS", key) == 1
    and call_if_right_type(command, key, request.cursor, "COUNT", whole(request.count)) or { "0", {} }
  for at = 1, #scan[2], 2 do
    local member, record = scan[2][at], nil
    if key == $RECORDS then
      record = { jid = member, token = string.match(scan[2][at + 1], "^%x*") }
    elseif key == $LOCKS then
      record = records.read(require("locks").owner(member) or "")
    else
      ids[#ids + 1] = member
    end
    if record then
      ids[#ids + 1], without_token = records.id(record), without_token + (record.token == "" and 1 or 0)
    end
  end
  return { scan[1], #ids, without_token, hand_over(request, add_unseen, ids) }
end

-- One page of the look through the places.
-- request  places, cursor and count, as paging.lua takes them; in_redis; decodes, if some record has no token
-- Returns  how many places it has finished; the next cursor; the ids of the jobs seen
function scripts.look(request)
  local payloads, places, ids = require("payloads"), require("places"), {}
  local finished, cursor = require("paging").read(request, function(position, entry)
    local place = request.places[position + 1]
    local job = (request.decodes and payloads.job or payloads.header)((places.read_entry(place, entry)))
    -- Another program may have buried a job, and then the job has yet to be ended.
    local record = job and place.kind == "dead" and records.of(job)
    if job and job.jid and not (record and record.state ~= "dead") then
      ids[#ids + 1] = records.id(job)
    end
  end)
  return { finished, cursor, hand_over(request, strike_off, ids) }
end

-- Returns what the log says of the job, if it was lost.
local function reap(id, began)
  local token, jid = string.match(id, "^(%x*)|(.*)")
  if tonumber(call_if_right_type("ZSCORE", $TOMBSTONES, id) or began) < began then
    call("ZREM", $TOMBSTONES, id)
  end
  local record = records.of({ token = token, jid = jid })
  if not record or select(2, records.place(record)) >= began then
    return nil
  end
  local details, text = records.details(record), records.payload(record)
  base.spend(text or "")
  local only_has_checkpoint = token == "" and record.lock == "" and not (details.ttl or details.waiters)
  if record.state == "dead" or only_has_checkpoint then -- Such a job's success may not have deleted the record.
    return records.delete_each({ record })
  end
  local dead = text and call_if_right_type("ZSCORE", $DEAD, text) and { kind = "dead", key = $DEAD } or nil
  local ending = dead and BURIED or LOST
  local held_lock = record.lock ~= "" and require("locks").free(record.lock, jid)
  require("endings").end_job(text and require("payloads").job(text) or record, record, text, ending, dead)
  require("waiters").wake_all()
  return not dead and { jid, details.name, held_lock and 1 or 0 } or nil
end

-- End the jobs that a pass did not find, unless they moved after it began.
-- request    began, when the pass did; in_redis
-- ARGV[2..]  the ids, unless they are in Redis
-- Returns    how many ids it got through, and for each job ended: jid, name, 1 if it held a lock; then the problems
function scripts.reap(request)
  local count, ended = 0, {}
  base.allow_writes_when_full()
  while base.budget > 0 do
    local id, listed_by = ARGV[count + 2], request.began
    if request.in_redis then
      local first = call("ZRANGEBYSCORE", $UNSEEN, "-inf", exact(request.began), "WITHSCORES", "LIMIT", "0", "1")
      id, listed_by = first[1], first[2]
    end
    if not id then
      break
    end
    count, base.budget = count + 1, base.budget - 1
    base.try_or_report("end a lost job", function()
      ended[#ended + 1] = tonumber(listed_by) == request.began and reap(id, request.began) or nil
    end)
    if request.in_redis then
      call("ZREM", $UNSEEN, id)
    end
  end
  return { { count, ended }, base.problems }
end

-- Take some locks whose ttl has run out off the list of locks.
-- Returns  1 if there may be more
function scripts.unlist_lapsed_locks()
  local lapsed = call_if_right_type("ZCOUNT", $LOCKS, "-inf", exact(base.now())) or 0
  if lapsed > 0 then
    call("ZREMRANGEBYRANK", $LOCKS, "0", whole(math.min(lapsed, MOST_IN_COMMAND) - 1))
  end
  return lapsed > MOST_IN_COMMAND and 1 or 0
end
