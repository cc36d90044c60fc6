-- Note that a master with this set of limits is running.
-- request  hash, of those limits; ttl, for how many seconds that holds
-- Returns  the versions that no running master has any more
-- uses: limits
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
renew_version(request)
return (call("ZRANGEBYSCORE", $LIMIT_VERSIONS, "-inf", exact(now())))
