-- uses: base
local function lock_holder(digest)
  return (call("HGET", $LOCK .. digest, "jid"))
end

-- Its ttl counts from `since`, if that is given, so a lock that is taken again ends when it first would have.
local function take_lock(lock, jid, name, text, since)
  local key, ttl = $LOCK .. lock.unique_digest, lock.ttl
  if ttl and since then
    ttl = ttl - math.max(now() - since, 0)
    if ttl <= 0 then
      return
    end
  end
  -- For operators, since a lock can outlast its job. These are where forkfetch writes them, in any job that has a lock.
  local _, opens = string.find(text, '"args":[', 1, true)
  local closes = opens and string.find(text, '],"queue":"', opens, true)
  local args = opens and string.sub(text, opens + 1, math.min((closes or #text) - 1, opens + $LOCK_ARGUMENT_BYTES))
  local _, named = string.find(text, ',"kwargs":', closes or 1, true)
  local kwargs = named and string.sub(text, named + 1, named + $LOCK_ARGUMENT_BYTES) or ""
  call("HSET", key, "jid", jid, "name", name, "type", lock.type, "on_conflict", lock.on_conflict,
    "args", args or "", "kwargs", string.match(kwargs, "^%b{}") or kwargs)
  if ttl then
    call("PEXPIRE", key, milliseconds(ttl))
  end
  call_if_right_type("ZADD", $LOCKS, exact(now()), lock.unique_digest)
end

local function drop_lock(digest)
  call_if_right_type("ZREM", $LOCKS, digest)
  return (call("DEL", $LOCK .. digest))
end

local function release_lock(digest, jid)
  if lock_holder(digest) == jid then
    drop_lock(digest)
  end
end

-- Free a lock in which the reaper found no job, unless time is what ends it. Returns its jid and job name.
local function reap_lock(digest)
  local lock = call("HMGET", $LOCK .. digest, "jid", "name", "type")
  if lock[3] ~= "until_expired" and drop_lock(digest) == 1 then
    return { lock[1], lock[2] }
  end
end
