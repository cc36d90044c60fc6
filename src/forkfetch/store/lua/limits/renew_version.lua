-- Note that a master with this set of limits is running.
-- ARGV     a digest of the limits that its app declares, for how many seconds that holds
-- Returns  the digests that no running master has any more
-- uses: base
allow_writes_when_full()
redis.call("ZADD", $LIMIT_VERSIONS, "GT", now() + ARGV[2], ARGV[1])
return redis.call("ZRANGEBYSCORE", $LIMIT_VERSIONS, "-inf", now())
