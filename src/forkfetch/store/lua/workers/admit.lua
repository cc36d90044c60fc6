-- Let a fetched job start: take all its permits or none, settle its lock, and mark it running.
-- ARGV       its instructions as JSON (see limits.py), its text
-- Returns    "go"; "gone" if it is no longer on its list; "locked"; or the position (from 0) of a full limit
-- Invariant  a second call for the same `token` changes nothing more
-- uses: limits locks status
local start = cjson.decode(ARGV[1])
allow_writes_when_full()
if not holds({ kind = "working", key = start.list }, ARGV[2]) then
  return "gone"
end

local function permit(limit)
  return $PERMITS .. limit.id, limit.per and start.token or start.list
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
  for _, limit in ipairs(start.limits) do
    local permits, name = permit(limit)
    used[limit.id] = true
    redis.call("ZADD", permits, "NX", now(), name)
    if limit.per then
      redis.call("PEXPIRE", permits, milliseconds(limit.per))
      local _, opens_at = room(limit)
      if opens_at then
        redis.call("ZADD", $LIMITS, "XX", "LT", opens_at, limit.id)
      end
    else
      redis.call("HSET", $HELD .. start.list, limit.id, start.jid)
    end
  end
  if start.claim and not holder then
    take_lock(start.claim, start.jid, start.name)
  end
  if start.unlock then
    release_lock(start.unlock.unique_digest, start.jid)
  end
  if start.result_ttl then
    track(start.jid, start.name, start.result_ttl, "running")
  end
end

if start.woken_by and not used[start.woken_by] then
  wake(start.woken_by, 1) -- It leaves unused the room that it was woken for.
end
return verdict
