-- Enqueue plain jobs. A full Redis refuses this.
-- request    queue
-- ARGV[2..]  at most 1,000 jobs
local queue = cjson.decode(ARGV[1]).queue
redis.call("SADD", $QUEUES, queue)
return redis.call("LPUSH", $QUEUE .. queue, unpack(ARGV, 2))
