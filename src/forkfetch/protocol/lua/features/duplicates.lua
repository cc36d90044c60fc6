-- A member or a callback that is a duplicate leaves its waiter with the job that kept it out. Any number of batches
-- may wait for one job, so those waiters are numbered fields of a hash, and the job's record has only one waiter for
-- them all: ["duplicates", TOKEN]. The hash also has the job's jid and, while its waiters are woken, its ending.
-- Among its batch's members, such a member stands as a tab, the token, a space and its number.
local base, records = require("base"), require("records")
local call, whole = base.call, base.whole
local duplicates = {}

function duplicates.stand_in(token, number)
  return "\t" .. token .. " " .. whole(number)
end

-- The record of the job with this jid, unless that job has ended. `jid` may be nil.
function duplicates.unfinished(jid)
  local record = jid and records.read(jid)
  return record and record.state ~= "dead" and record or nil
end

-- Have the waiters of that token wait for this job.
function duplicates.attach(token, record)
  call("HSET", $DUPLICATES .. token, "jid", record.jid)
  records.add_waiter(record, { "duplicates", token })
end

-- Returns the name that stands for the waiter among a batch's members.
function duplicates.wait_for(record, waiter)
  local first = (records.details(record).waiters or {})[1]
  local token = first and first[1] == "duplicates" and first[2]
  if not token then
    token = string.sub(redis.sha1hex(records.id(record) .. base.exact(base.now())), 1, 24)
    duplicates.attach(token, record)
  end
  local number = call("HINCRBY", $DUPLICATES .. token, "count", "1")
  call("HSET", $DUPLICATES .. token, whole(number), cjson.encode(waiter))
  return duplicates.stand_in(token, number)
end

-- `woken` is as in endings.lua.
function duplicates.note_ending(token, woken)
  local details = { name = woken.details.name, ttl = woken.details.ttl }
  local ending = cjson.encode({ details = details, status = woken.status, is_skipped = woken.is_skipped })
  call("HSET", $DUPLICATES .. token, "ending", ending, "value", woken.value, "woken", "0")
end

-- Move as many waiters as the budget allows to the list `to_wake`. Returns whether any are left.
function duplicates.take_waiters(token, to_wake)
  local key = $DUPLICATES .. token
  local count, number, ending, value = unpack(call("HMGET", key, "count", "woken", "ending", "value"))
  count, number, ending = tonumber(count or 0), tonumber(number or 0), ending and cjson.decode(ending)
  while number < count and base.budget > 0 do
    number = number + 1
    table.insert(to_wake, { waiter = cjson.decode(call("HGET", key, whole(number))), value = value,
      jid = duplicates.stand_in(token, number), details = ending.details, status = ending.status,
      is_skipped = ending.is_skipped })
    call("HDEL", key, whole(number))
    base.spend(value)
  end
  if number < count then
    call("HSET", key, "woken", whole(number))
    return true
  end
  call("DEL", key)
  return false
end

return duplicates
