-- uses: base
local function lock_holder(digest)
  return (call("HGET", $LOCK .. digest, "jid"))
end

-- Its ttl counts from `since`, if that is given, so a lock that is taken again ends when it first would have.
local function take_lock(lock, jid, name, since)
  local key, ttl = $LOCK .. lock.unique_digest, lock.ttl
  if ttl and since then
    ttl = ttl - math.max(now() - since, 0)
    if ttl <= 0 then
      return
    end
  end
  call("HSET", key, "jid", jid, "name", name, "type", lock.type, "on_conflict", lock.on_conflict)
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
