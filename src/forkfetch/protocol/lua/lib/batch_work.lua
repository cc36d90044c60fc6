-- uses: cancelling releasing
-- What a batch needs in many steps. "cancel ID" goes through its members, and "TOKEN ID" releases a list's entries.
local function begin_cancelling(id)
  local state, token = about(id).state, about(id).token
  if state ~= "running" then
    return false
  end
  change_batch("HSET", id, "cancelled", "1", "drops_as", "failed")
  change_batch("HDEL", id, "step")
  leave_work("cancel " .. id)
  if call("EXISTS", $UNRELEASED .. token) == 1 then
    leave_work(token .. " " .. id)
  end
  return true
end

local function cancel_some_members(id)
  local key = $BATCH .. id
  local after, is_cancelled = unpack(call("HMGET", key, "cancelled_up_to", "cancelled"))
  local members = is_cancelled
    and call("ZRANGEBYSCORE", $MEMBERS .. id, "(" .. (after or "-1"), "+inf", "WITHSCORES", "LIMIT", "0", "100") or {}
  if not members[1] then
    return call("ZREM", $BATCH_WORK, "cancel " .. id)
  end
  leave_work("cancel " .. id)
  for at = 1, #members, 2 do
    local jid = members[at]
    if string.sub(jid, 1, 1) == "\n" then
      begin_cancelling(string.sub(jid, 2))
    elseif bytes_left > 0 then
      bytes_left = bytes_left - #(call_if_right_type("HGET", $INDEX, jid) or "")
      local _, answer, list = pcall(cancel_job, jid)
      if answer == "running" then
        mark_cancelling(jid, list)
      elseif answer ~= "cancelled" then -- Its record is damaged, which must not keep the batch open.
        end_member(id, members[at + 1], { jid = jid, status = "cancelled" }, "")
      end
    else
      break
    end
    call("HSET", key, "cancelled_up_to", whole(members[at + 1]))
  end
end

local function do_work(work)
  local token, id = string.match(work, "^(%S+) (.*)")
  if token == "cancel" then
    return cancel_some_members(id)
  end
  release(token, id)
end
