-- Enqueue plain jobs. A full Redis refuses this.
-- ARGV  the queue, then at most 1,000 jobs
redis.call("SADD", $QUEUES, ARGV[1])
return redis.call("LPUSH", $QUEUE .. ARGV[1], unpack(ARGV, 2))
