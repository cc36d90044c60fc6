-- Unregister a sealed session's lists, and free their permits.
-- request  identity, session, lists
-- Returns  1, or 0 if a list still holds a job; then the problems
-- uses: limits
local request = cjson.decode(ARGV[1])
call("SREM", $FENCE .. request.identity, request.session)
for _, list in ipairs(request.lists) do
  if call("EXISTS", list.key) == 1 then
    return { 0, problems }
  end
end
for _, list in ipairs(request.lists) do
  release_permits(list.key)
  call("HDEL", $LISTS .. request.identity, list.key)
end
call("HDEL", $SESSIONS .. request.identity, request.session)
return { 1, problems }
