-- uses: limits locks status
-- Let a job on `list` start: take all its permits or none, settle its lock, and mark it running.
-- `start` is a Start of limits.py. `token` names this start in a rate, where a second call then takes no more.
-- Returns "go", "locked", or the position (from 0) of a limit that is full. The permits taken go in `reply`.
local function admit(start, list, token, reply)
  local function permit(limit)
    return $PERMITS .. limit.id, limit.per and token or list
  end

  local holder = start.claim and lock_holder(start.claim.unique_digest)
  local verdict = holder and holder ~= start.jid and "locked" or "go"
  local used = {}
  for position, limit in ipairs(start.limits) do
    if verdict == "go" and not redis.call("ZSCORE", permit(limit)) and room(limit) == 0 then
      verdict, used[limit.id] = position - 1, true
    end
  end

  if verdict == "go" then
    for position, limit in ipairs(start.limits) do
      local permits, name = permit(limit)
      reply.permits = reply.permits or {}
      reply.permits[position], used[limit.id] = limit.id, true
      redis.call("ZADD", permits, "NX", now(), name)
      if limit.per then
        redis.call("PEXPIRE", permits, milliseconds(limit.per))
        local _, opens_at = room(limit)
        if opens_at then
          redis.call("ZADD", $LIMITS, "XX", "LT", opens_at, limit.id)
        end
      else
        redis.call("HSET", $HELD .. list, limit.id, start.jid)
      end
    end
    if start.claim and not holder then
      take_lock(start.claim, start.jid, start.name, start.locked_since)
    end
    if start.unlock then
      release_lock(start.unlock, start.jid)
    end
    if start.result_ttl then
      track(start.jid, start.name, start.result_ttl, "running")
    end
  end

  if start.woken_by and not used[start.woken_by] then
    wake(start.woken_by, 1) -- It leaves unused the room that it was woken for.
  end
  return verdict
end
