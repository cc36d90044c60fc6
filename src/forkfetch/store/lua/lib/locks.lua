-- uses: base
local function lock_holder(lock)
  return redis.call("HGET", $LOCK .. lock.unique_digest, "jid")
end

local function take_lock(lock, jid, name)
  local key = $LOCK .. lock.unique_digest
  redis.call("HSET", key, "jid", jid, "name", name, "type", lock.type, "on_conflict", lock.on_conflict)
  if lock.ttl then
    redis.call("PEXPIRE", key, milliseconds(lock.ttl))
  end
  redis.call("ZADD", $LOCKS, now(), lock.unique_digest)
end

local function drop_lock(digest)
  redis.call("ZREM", $LOCKS, digest)
  return redis.call("DEL", $LOCK .. digest)
end

local function release_lock(lock, jid)
  if lock_holder(lock) == jid then
    drop_lock(lock.unique_digest)
  end
end

-- Free a lock in which the reaper found no job, unless time is what ends it. Returns its jid and job name.
local function reap_lock(digest)
  local lock = redis.call("HMGET", $LOCK .. digest, "jid", "name", "type")
  if lock[3] ~= "until_expired" and drop_lock(digest) == 1 then
    return { lock[1], lock[2] }
  end
end
