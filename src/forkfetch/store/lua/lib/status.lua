-- uses: base
local function track(jid, name, ttl)
  redis.call("HSET", $STATUS .. jid, "name", name, "ttl", ttl)
end

-- Does nothing for a job that is not tracked. `value` is an ended job's result, or why it has none.
local function set_status(jid, status, value)
  local key, ended = $STATUS .. jid, $ENDED .. jid
  local ttl = redis.call("HGET", key, "ttl")
  if not ttl then
    return
  end
  redis.call("HSET", key, "status", status, "value", value or "")
  redis.call("DEL", ended)
  if status == "succeeded" or status == "dead" or status == "cancelled" then
    redis.call("RPUSH", ended, 1)
    redis.call("PEXPIRE", ended, milliseconds(ttl))
    redis.call("PEXPIRE", key, milliseconds(ttl))
  else
    redis.call("PERSIST", key)
  end
end
