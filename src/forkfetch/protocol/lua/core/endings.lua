-- Every way in which a job ends comes through here, in the step that takes the job from its place.
-- An ending has a `status`, and a `value`, which is the result or the reason that there is none. It may also have
-- `is_skipped`, `finish_hooks`, `calls_on_dead` and `adds`, as an Instructions of moves.py does, and the job's `queue`.
-- For a job that is `replaced`, it has the digest of the `lock`, and the jid of the job that it is replaced `by`.
local base, payloads, records = require("base"), require("payloads"), require("records")
local call, call_if_right_type = base.call, base.call_if_right_type
local endings = {}

-- Waking a waiter may enqueue a job, which may end another. So endings only list the waiters, for waiters.lua.
endings.to_wake = {}

local exists = {} -- Apps that have no hooks and cancel nothing pay for one look in a script.
local function is_in_use(key)
  if exists[key] == nil then
    exists[key] = call("TYPE", key).ok == "hash"
  end
  return exists[key]
end

-- `hooks` is a FinishHooks of finish_hooks.py.
function endings.declare_finish_hooks(name, hooks)
  exists[$FINISH_HOOKS] = call_if_right_type("HSET", $FINISH_HOOKS, name, hooks) ~= nil
end

function endings.note_cancelling(jid, list)
  call("HSET", $CANCELLING, jid, list)
  exists[$CANCELLING] = true
end

function endings.is_cancelling(jid)
  return is_in_use($CANCELLING) and call("HEXISTS", $CANCELLING, jid) == 1
end

local HOOK_JOB = '{"class":"' .. $HOOK_JOB .. '",%s"queue":%s,"jid":"%s","retry":true,"created_at":%.6f,'
  .. '"enqueued_at":%.6f,"args":[%s,%s,"%s",%s],"ended_job":'
local hook_jobs_made = 0

-- As a string, so that no search takes it for the job, and with no markup for Sidekiq's pages to show.
local function quoted(text)
  local written = cjson.encode((string.gsub(text, "<", "\\u003c")))
  local can_be_fetched = #written - #text < 524288
  return can_be_fetched and written or cjson.encode(payloads.abridged(text, 0))
end

-- The job that calls the on_finish hooks goes to the front of the lane of the job that has ended.
function endings.enqueue_hook_job(job, text, ending)
  local hooks = job.name and (ending.finish_hooks
    or is_in_use($FINISH_HOOKS) and call("HGET", $FINISH_HOOKS, job.name))
  local was_announced = ending.status == "succeeded" or ending.calls_on_dead == true
  if hooks == "all" or hooks and not was_announced then
    local places, now = require("places"), base.now()
    local queue = ending.queue or payloads.describe(text).queue or "default"
    hook_jobs_made = hook_jobs_made + 1
    local jid = string.sub(redis.sha1hex(job.jid .. base.exact(now) .. " " .. hook_jobs_made), 1, 24)
    local header = job.lane and '"forkfetch":"|' .. jid .. "|" .. job.lane .. '||",' or ""
    local head = string.format(HOOK_JOB, header, cjson.encode(queue), jid, now, now, cjson.encode(job.name),
      cjson.encode(job.jid), ending.status, tostring(was_announced))
    places.push(places.queue(queue, job.lane), head .. quoted(text) .. "}", true)
  end
end

local last_details, last_status, last_head, expiry_text -- The jobs that end together mostly share these.
local function store_result(record, details, ending)
  if details ~= last_details or ending.status ~= last_status then
    last_details, last_status = details, ending.status
    local last_error = ending.status ~= "succeeded" and details.error or {}
    last_head = cjson.encode({ ending.status, details.name, unpack(last_error) }) .. "\n"
    expiry_text = base.whole(math.ceil(1000 * (base.now() + details.ttl)))
  end
  redis.call("SET", $RESULT .. record.jid, last_head .. ending.value, "PXAT", expiry_text)
  if details.has_notes then
    call("PEXPIRE", $NOTES .. record.jid, base.milliseconds(details.ttl))
  end
end

-- All of an ending but what becomes of the record. `text` is nil for a job that never got in, of which no hook hears.
local function settle(job, record, text, ending)
  local details = record and records.details(record)
  local adds = ending.adds or details and details.additions
  adds = ending.status == "succeeded" and adds
  if adds then -- They count before their member ends, and are enqueued after it, when its lock and its jid are free.
    table.insert(endings.to_wake, { waiter = { "count additions" }, adds = adds })
  end
  if record then
    if record.lock ~= "" then
      require("locks").free(record.lock, record.jid)
    end
    if details.ttl then
      store_result(record, details, ending)
    end
    for at = 1, details.waiters and #details.waiters or 0 do
      table.insert(endings.to_wake, { waiter = details.waiters[at], jid = record.jid, details = details,
        status = ending.status, value = ending.value, is_skipped = ending.is_skipped, replaced = ending.replaced })
    end
  end
  if adds then
    table.insert(endings.to_wake, { waiter = { "release additions" }, adds = adds, jid = job.jid })
  end
  if text and (ending.finish_hooks or is_in_use($FINISH_HOOKS)) then
    base.try_or_report("enqueue a hook job", endings.enqueue_hook_job, job, text, ending)
  end
  if is_in_use($CANCELLING) then
    call("HDEL", $CANCELLING, job.jid)
  end
end

-- A dead callback that is retried by hand keeps its batch's results again.
local function callback_waiter(record)
  for _, waiter in ipairs(records.details(record).waiters or {}) do
    if waiter[1] == "callback" then
      return { waiter }
    end
  end
  return false
end

-- `record` is nil for a plain job. A job that is `buried_in` the dead set keeps its record, for a retry by hand.
function endings.end_job(job, record, text, ending, buried_in)
  if job.jid then
    settle(job, record, text, ending)
  end
  if record and buried_in then
    records.change(record, { waiters = callback_waiter(record), overdue_at = false, replaced_by = false })
    records.move(record, buried_in)
  elseif record then
    records.delete_each({ record }, ending.status == "succeeded")
  end
end

-- For jobs that have a token, with few commands for them all. A job whose record is gone has ended already.
function endings.succeed_each(jids, tokens, results, queue)
  local ended, ending, has_hooks = {}, { status = "succeeded", queue = queue }, is_in_use($FINISH_HOOKS)
  for at, record in ipairs(records.of_each(jids, tokens)) do
    if record and results[at] then
      local text = has_hooks and records.payload(record)
      ending.value = results[at]
      settle(text and payloads.job(text) or record, record, text, ending)
      ended[#ended + 1] = record
    end
  end
  records.delete_each(ended, true)
end

-- Cancel a job that has not started, by its record alone. False if only a search can find its payload.
function endings.end_early(record, reason, replaced)
  local place, text = records.place(record), records.payload(record)
  if not (text and require("places").remove_if_near(place, text)) then
    if record.token == "" then
      return false
    end
    records.add_tombstone(record)
  end
  base.spend(text or "")
  local ending = { status = "cancelled", value = reason, replaced = replaced, queue = place.queue }
  endings.end_job(text and payloads.job(text) or record, record, text, ending)
  return true
end

-- For a payload that has left the dead set without a retry.
function endings.forget_dead(text)
  local record = records.of(payloads.job(text))
  if record and record.state == "dead" then
    records.delete_each({ record })
  end
end

-- Keeps the last few for a day, for `doctor`. Returns the line.
function endings.remember_bad_job(text, what)
  local job = payloads.describe(text)
  local name = job.name and job.name .. " jid=" .. (job.jid or "?") or "An entry of " .. #text .. " bytes"
  local line = string.gsub(string.sub(name, 1, 500), "[^ -~]", "?") .. " " .. what
  call_if_right_type("LPUSH", $BAD_JOBS, base.whole(math.floor(base.now())) .. " " .. line)
  call_if_right_type("LTRIM", $BAD_JOBS, "0", "19")
  call("EXPIRE", $BAD_JOBS, "86400")
  return line
end

-- For a job that cannot go where it should. It must neither be lost nor stay in the way of others, so it is buried
-- or, if the dead set cannot take it, comes back in a minute. `take_out` is given the new place, and empties the old.
function endings.set_aside(text, reason, take_out)
  local places, now = require("places"), base.now()
  places.check_right_to_remove()
  local is_added, place = base.try(places.add_to_set, "dead", now, text)
  if not is_added then
    is_added, place = base.try(places.add_to_set, "schedule", now + 60, text)
  end
  place = is_added and place or places.add_to_set("retry", now + 60, text)
  take_out(place)
  base.try(function()
    local job = payloads.job(text)
    local record = records.of(job)
    if place.kind == "dead" then
      endings.end_job(job, record, payloads.abridged(text, 65536), { status = "dead", value = reason }, place)
    end
    if record then
      records.move(record, place, text)
    end
  end)
  local fate = place.kind == "dead" and "was moved to the dead set" or "was put off, as the dead set cannot take it"
  base.report(endings.remember_bad_job(text, fate .. ": " .. reason))
end

return endings
