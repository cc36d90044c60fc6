-- End the tracked jobs that a pass did not find, unless they moved after it began. Drop what others have left.
-- request    began, when the pass did; are_buried, if it did find them, but in the dead set
-- ARGV[2..]  their jids, or the marks of withdrawn ones
-- Returns    how many of them it got through, and the jid and name of each job ended; then the problems
-- uses: format look_up releasing
local request, ended = cjson.decode(ARGV[1]), {}
local began = request.began
if older_master() then -- Its moves leave no trace.
  return { { #ARGV - 1, ended }, problems }
end
allow_writes_when_full()

local function is_stale(key, member)
  local stamped = call_if_right_type("ZSCORE", key, member)
  return stamped and tonumber(stamped) < began
end

-- By the job's text, since whatever ended it without telling its batch may have dropped its record too.
local function leave_batch(jid, text, status, value)
  local job = string.find(text, '"forkfetch_batch":', 1, true) and peek(text, #text)
  if not (job and type(job.forkfetch_batch) == "table") then
    return
  end
  local id = string.gsub(job.forkfetch_batch.id, "%%(%x%x)", function(digits)
    return string.char(tonumber(digits, 16))
  end)
  if job.forkfetch_batch.is_callback then
    expire_batch(id)
    id = call("HGET", $BATCH .. id, "outer")
  end
  local position = id and call("ZSCORE", $MEMBERS .. id, jid)
  if position then
    end_member(id, position, { jid = jid, status = status }, value, job.class)
  end
end

local function reap(jid)
  local place, text, moved_at = look_up(jid)
  if is_stale($WITHDRAWN, jid) then
    call("ZREM", $WITHDRAWN, jid)
  end
  if not place then
    return not request.are_buried and is_stale($CHECKPOINTS, jid) and drop_checkpoint(jid)
  end
  bytes_left = bytes_left - #text
  if moved_at >= began or request.are_buried and place.key == $DEAD then
    return
  elseif request.are_buried then
    leave_batch(jid, text, "dead", "")
    return index_job({ kind = "set", key = $DEAD }, text, jid)
  end
  local status, name, value = unpack(call("HMGET", $STATUS .. jid, "status", "name", "value"))
  leave_batch(jid, text, status or "cancelled", value)
  if has_ended(status) then
    return forget_job(jid)
  elseif not status and (place.key == $DEAD or not string.find(text, '"forkfetch_', 1, true)) then -- It ended long ago.
    return forget_job(jid)
  end
  local reason = "it was lost: something other than forkfetch took it from Redis"
  end_by_text({ jid = jid, status = "cancelled" }, reason, text)
  ended[#ended + 1] = { jid, name or "A job" }
end

local count = 0
while count < #ARGV - 1 and count < 100 and bytes_left > 0 do
  count = count + 1
  try_or_report("end a lost job", reap, ARGV[count + 1])
end
return { { count, ended }, problems }
