-- uses: batches
-- Enqueueing the entries of a list, a few in each script.
local entries_left, bytes_left = 100, 1048576 -- For this script. The rest is left as work.

local function open_inner_batch(job, entry, outer, position)
  local inner = job.inner
  open_batch({ id = inner.id, token = inner.id, total = inner.total }, "then", entry, "then_name", job.name)
  if outer ~= "" then
    call("HSET", $BATCH .. inner.id, "outer", outer, "position", whole(position))
    call("ZADD", $MEMBERS .. outer, whole(position), "\n" .. inner.id)
    if call("HEXISTS", $BATCH .. outer, "cancelled") == 1 then
      change_batch("HSET", inner.id, "cancelled", "1", "drops_as", "failed")
    end
  end
  if inner.total == 0 then
    end_batch(inner.id)
  end
end

-- Ordinary members of one batch and lane, in one command for each key that they share. The push is last, so if this
-- fails none is in.
local function enqueue_row(row)
  local id, queue, texts, members, entries = row.id, row.queue, {}, {}, {}
  local place = queue_place(queue, row.lane)
  local head = index_head(place)
  for at, member in ipairs(row) do
    local job, jid, position_text, text = member[1], member[2], member[3], member[4]
    texts[at], members[2 * at - 1], members[2 * at] = text, position_text, jid
    entries[2 * at - 1], entries[2 * at] = jid, head .. text
    write_record(jid, job.name, job.record_ttl, "queued", "", "batch", id, "position", position_text)
  end
  call("ZADD", $MEMBERS .. id, unpack(members))
  call("HSET", $INDEX, unpack(entries))
  is_there[$INDEX] = true
  call("SADD", $QUEUES, queue)
  if row.lane then
    lanes().enter(place, #texts)
  end
  call("LPUSH", place.key, unpack(texts))
end

local function finish_row(row)
  if row[1] and not try(enqueue_row, row) then
    for _, member in ipairs(row) do
      add_member(row.id, member[3], read_entry(member[5]))
    end
  end
end

-- `id` is "" for what a member added after its batch had ended, which runs by itself. Returns the row that is open.
local decoded = {}
local function release_entry(entry, id, row)
  local options, jid, position_text, open_text = split_entry(entry)
  local job = decoded[options] or cjson.decode(options)
  decoded[options], id = job, job.batch or id
  local is_ordinary = id ~= "" and not (job.inner or job.lock or job.is_named or job.at or job.delay or job.expiry)
    and job.heard == declared[job.name] and not about(id).drops_as
  if not (is_ordinary and id == row.id and job.queue == row.queue and job.lane == row.lane) then
    finish_row(row)
    row = { id = id, queue = job.queue, lane = job.lane }
  end
  if id ~= "" and position_text == "" then
    position_text = whole(next_position(id))
  end
  if is_ordinary then
    row[#row + 1] = { job, jid, position_text, open_text .. released_ending(), entry }
  elseif job.inner then
    open_inner_batch(job, entry, id, position_text)
  elseif id ~= "" then
    add_member(id, position_text, read_entry(entry))
  else
    enqueue_entry(read_entry(entry))
  end
  return row
end

-- Work is the name of something that takes many steps. Any housekeeper goes on with it once it is due.
local work_left, work_due_in = {}, 0
local function leave_work(work)
  work_left[#work_left + 1] = work
  call("ZADD", $BATCH_WORK, exact(now() + work_due_in), work)
end

function release(token, id)
  local list, work = $UNRELEASED .. token, token .. " " .. id
  local row, count = {}, 1
  while entries_left > 0 and bytes_left > 0 do
    local entries = call("RPOP", list, whole(count))
    if not entries then
      break
    end
    for _, entry in ipairs(entries) do
      entries_left, bytes_left = entries_left - 1, bytes_left - #entry
      row = release_entry(entry, id, row)
    end
    count = math.min(entries_left, #entries[#entries] < 4096 and 4 * count or 1, 20) -- Large ones go one by one.
  end
  finish_row(row)
  if call("EXISTS", list) == 1 then
    leave_work(work)
  else
    call_if_right_type("ZREM", $BATCH_WORK, work)
  end
end

-- `adds` is an Additions of moves.py. This comes before the ending of the member that made them.
function take_additions(adds)
  local key = $BATCH .. adds.batch
  local joins = call("HGET", key, "state") == "running"
  call("PERSIST", $UNRELEASED .. adds.token)
  if joins then
    call("HINCRBY", key, "total", whole(adds.members))
    call("HINCRBY", key, "pending", whole(adds.members))
  end
  release(adds.token, joins and adds.batch or "")
end
