-- End the tracked jobs that a pass did not find, unless they moved after it began. Drop what others have left.
-- request    began, when the pass did
-- ARGV[2..]  their jids, or the marks of withdrawn ones
-- Returns    how many of them it got through, and the jid and name of each job ended; then the problems
-- uses: endings format
local began, ended = cjson.decode(ARGV[1]).began, {}
if older_master() then -- Its moves leave no trace.
  return { { #ARGV - 1, ended }, problems }
end
allow_writes_when_full()

local function is_stale(key, member)
  local stamped = call_if_right_type("ZSCORE", key, member)
  return stamped and tonumber(stamped) < began
end

local function reap(jid)
  local place, text, moved_at = look_up(jid)
  if is_stale($WITHDRAWN, jid) then
    call("ZREM", $WITHDRAWN, jid)
  end
  if not place then
    return is_stale($CHECKPOINTS, jid) and drop_checkpoint(jid)
  end
  bytes_left = bytes_left - #text
  local status, name = unpack(call("HMGET", $STATUS .. jid, "status", "name"))
  if moved_at >= began then
    return
  elseif not status and place.key == $DEAD or status == "succeeded" or status == "cancelled" or status == "dead" then
    return forget_job(jid)
  elseif not status and not string.find(text, '"forkfetch_', 1, true) then -- An older master ended it long ago.
    return forget_job(jid)
  end
  end_by_text({ jid = jid, status = "cancelled" }, "it was lost: something other than forkfetch took it from Redis", text)
  ended[#ended + 1] = { jid, name or "A job" }
end

local count = 0
while count < #ARGV - 1 and count < 100 and bytes_left > 0 do
  count = count + 1
  try_or_report("end a lost job", reap, ARGV[count + 1])
end
return { { count, ended }, problems }
