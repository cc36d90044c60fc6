-- Enqueueing a batch's entries, as many in each script as its budget allows. The rest is left as work.
local base, batches = require("base"), require("batches")
local call, whole = base.call, base.whole
local releasing = {}

local function open_inner_batch(options, entry, outer, position)
  local inner = options.inner
  batches.open({ id = inner.id, token = inner.id, total = inner.total }, "then", entry, "then_name", options.name)
  if outer ~= "" then
    call("HSET", $BATCH .. inner.id, "outer", outer, "position", whole(position))
    call("ZADD", $MEMBERS .. outer, whole(position), "\n" .. inner.id)
    if call("HEXISTS", $BATCH .. outer, "cancelled") == 1 then
      batches.change("HSET", inner.id, "cancelled", "1", "drops_as", "failed")
    end
  end
  if inner.total == 0 then
    batches.finish(inner.id)
  end
end

-- A row is ordinary members that share their batch, options and lane, and so take one command for each key.
local function new_row(id, options, lane)
  return { id = id, options = options, lane = lane, jobs = {}, texts = {}, entries = {}, members = {} }
end

-- The push is last, so if this fails no member is in.
local function enqueue_row(row)
  local enqueueing, queue = require("enqueueing"), require("places").queue(row.options.queue, row.lane)
  local details = enqueueing.details(row.options)
  details.waiters = { { "member", row.id } }
  enqueueing.declare_finish_hooks(row.options)
  require("records").create(row.jobs, row.texts, queue, details)
  call("ZADD", $MEMBERS .. row.id, unpack(row.members))
  call("SADD", $QUEUES, queue.queue)
  if row.lane then
    require("lanes").enter(queue, #row.texts)
  end
  call("LPUSH", queue.key, unpack(row.texts))
end

local function finish_row(row)
  if row.jobs[1] and not base.try(enqueue_row, row) then
    for at, entry in ipairs(row.entries) do
      base.call_if_right_type("ZREM", $MEMBERS .. row.id, row.jobs[at].jid)
      batches.add_member(row.id, row.members[2 * at - 1], entry)
    end
  end
end

-- `id` is "" for what a member added after its batch had ended, which runs by itself. Returns the row that is open.
local decoded = {}
local function release_entry(entry, id, row)
  local options_text, jid, position_text, open_text = batches.split_entry(entry)
  local options = decoded[options_text] or cjson.decode(options_text)
  decoded[options_text], id = options, options.batch or id
  local job = id ~= "" and not batches.about(id).drops_as
    and not (options.inner or options.claim or options.is_named or options.at or options.delay or options.expiry)
    and require("payloads").header_in_place(open_text)
  if not (job and id == row.id and options == row.options and job.lane == row.lane) then
    finish_row(row)
    row = new_row(id, options, job and job.lane)
  end
  if id ~= "" and position_text == "" then
    position_text = whole(batches.next_position(id))
  end
  if job then
    local at = #row.jobs + 1
    row.jobs[at], row.texts[at], row.entries[at] = job, batches.with_enqueued_at(open_text), entry
    row.members[2 * at - 1], row.members[2 * at] = position_text, jid
  elseif options.inner then
    open_inner_batch(options, entry, id, position_text)
  elseif id ~= "" then
    batches.add_member(id, position_text, entry)
  else
    batches.enqueue_entry(entry)
  end
  return row
end

function releasing.release(token, id)
  local list, work = $UNRELEASED .. token, token .. " " .. id
  local row, count = new_row(), 1
  while base.budget > 0 do
    local entries = call("RPOP", list, whole(count))
    if not entries then
      break
    end
    for _, entry in ipairs(entries) do
      base.spend(entry)
      row = release_entry(entry, id, row)
    end
    count = math.min(base.budget, #entries[#entries] < 4096 and 4 * count or 1, 20) -- Large entries go one by one.
  end
  finish_row(row)
  if call("EXISTS", list) == 1 then
    batches.leave_work(work)
  else
    base.call_if_right_type("ZREM", $BATCH_WORK, work)
  end
end

-- `adds` is an Additions of moves.py. This comes before the ending of the member that made them.
function releasing.count_additions(adds)
  local key, additions = $BATCH .. adds.batch, require("additions")
  local is_whole = additions.keep_only(adds)
  adds.joins = call("HGET", key, "state") == "running"
  if adds.joins then
    call("HINCRBY", key, "total", is_whole and whole(adds.members) or "1")
    call("HINCRBY", key, "pending", is_whole and whole(adds.members) or "1")
  end
  if not is_whole then
    base.report("Something other than forkfetch took from Redis what a member added to the batch " .. adds.batch)
    adds.is_lost = true
    additions.forget(adds)
    batches.count_ending(adds.batch, -1, "failed")
  end
end

-- And this comes after that ending. `jid` is the member's.
function releasing.release_additions(adds, jid)
  if adds.reuses_jid then -- The member's own result would keep that call out.
    call("DEL", $RESULT .. jid, $ENDED .. jid)
  end
  if not adds.is_lost then
    releasing.release(adds.token, adds.joins and adds.batch or "")
  end
end

return releasing
