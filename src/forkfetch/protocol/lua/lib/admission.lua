-- uses: limits locks status
-- The value of a running job's record is the name of its working list. A long one goes on in `more`, since one longer
-- value would have Redis keep the record in a form that takes far more memory.
local function mark_running(start, list)
  if #list < $SHORT_VALUE then
    if start.is_first_run and call("HSET", $STATUS .. start.jid, "status", "running", "value", list) == 0 then
      return -- Its enqueue wrote the rest.
    end
    write_record(start.jid, start.name, start.record_ttl, "running", list)
  else
    local head, more = string.sub(list, 1, $SHORT_VALUE), string.sub(list, $SHORT_VALUE + 1)
    write_record(start.jid, start.name, start.record_ttl, "running", head, "more", more)
  end
  if not start.is_first_run then -- Sidekiq may have brought it back from the dead set.
    reopen(start.jid)
  end
end

-- Among waiters that take turns, room is not for whoever asks first. Or a stream of newcomers would get each opening,
-- and so would the stream of waiters that another of their limits wakes while this one is full.
local function is_out_of_turn(start, id)
  local next_lane = call("ZRANGE", $WAITING_TURNS .. id, "0", "0")[1]
  if not next_lane then
    return false
  end
  local lead = string.match(next_lane, "^-?%d+") - (string.match(start.lane or "", "^-?%d+") or 0)
  if lead ~= 0 or not start.woken_by then
    return lead >= 0
  end
  local oldest = call("ZRANGE", waiting_key(id, start.lane), "0", "0", "WITHSCORES")[2]
  return oldest and start.since and tonumber(oldest) < start.since
end

-- Let a job on `list` start: take all its permits or none, as `holder`, settle its lock, and mark it running.
-- `start` is a Start of limits.py. `token` names this start in a rate.
-- Returns "go", "locked", "again", or the position (from 0) of a limit to wait on. It notes more in `reply`.
local function admit(start, text, list, holder, token, reply)
  for _, limit in ipairs(start.limits) do
    if woken_for[limit.id] then -- Were its room freed and taken in one step, no waiter elsewhere could ever get it.
      reply.woke_waiter = true
      return "again"
    end
  end

  local locker = start.claim and lock_holder(start.claim.unique_digest)
  local verdict = locker and locker ~= start.jid and "locked" or "go"
  local used = {}
  for position, limit in ipairs(start.limits) do
    if verdict == "go" then
      used[limit.id] = room(limit) == 0
      verdict = (used[limit.id] or is_out_of_turn(start, limit.id)) and position - 1 or "go"
    end
  end

  if verdict == "go" then
    for _, limit in ipairs(start.limits) do
      local permits = $PERMITS .. limit.id
      used[limit.id] = true
      if not limit.per then -- First, since a permit is found by this, and so freed even if the rest fails.
        call("HSET", $HELD .. holder, limit.id, start.jid)
        reply.has_permits = true
      end
      call("ZADD", permits, exact(now()), limit.per and token or holder)
      if limit.per then
        call("PEXPIRE", permits, milliseconds(limit.per))
        local _, opens_at = room(limit)
        if opens_at then
          call("ZADD", $LIMITS, "XX", "LT", exact(opens_at), limit.id)
        end
      end
    end
    if start.claim and not locker then
      take_lock(start.claim, start.jid, start.name, text, start.locked_since)
    end
    if start.unlock then
      release_lock(start.unlock, start.jid)
    end
    if start.record_ttl then
      mark_running(start, list)
    end
  end

  if start.woken_by and not used[start.woken_by] then
    wake(start.woken_by, 1) -- It leaves unused the room that it was woken for.
  end
  return verdict
end
