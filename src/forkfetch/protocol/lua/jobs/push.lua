-- Enqueue plain jobs. A full Redis refuses this.
-- request    queue
-- ARGV[2..]  at most 1,000 jobs
-- uses: base
local queue = cjson.decode(ARGV[1]).queue
call("SADD", $QUEUES, queue)
return (call("LPUSH", $QUEUE .. queue, unpack(ARGV, 2)))
