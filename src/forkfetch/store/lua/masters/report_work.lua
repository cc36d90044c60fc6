-- Replace the list of a master's running jobs. It is only for watching: nothing is restored from it.
-- ARGV  identity, TTL in ms, then each worker's name and entry
for _, key in ipairs({ ARGV[1] .. $WORK_SUFFIX, ARGV[1] .. $OLD_WORK_SUFFIX }) do
  redis.call("DEL", key)
  for at = 3, #ARGV, 2 do
    redis.call("HSET", key, ARGV[at], ARGV[at + 1])
  end
  redis.call("PEXPIRE", key, ARGV[2])
end
