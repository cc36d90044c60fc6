-- Unregister a sealed session's lists, and free their permits.
-- request  identity, session, lists
-- Returns  1, or 0 if a list still holds a job
-- uses: limits
local request = cjson.decode(ARGV[1])
redis.call("SREM", $FENCE .. request.identity, request.session)
for _, list in ipairs(request.lists) do
  if redis.call("EXISTS", list.key) == 1 then
    return 0
  end
end
for _, list in ipairs(request.lists) do
  release_permits(list.key)
  redis.call("HDEL", $LISTS .. request.identity, list.key)
end
redis.call("HDEL", $SESSIONS .. request.identity, request.session)
return 1
