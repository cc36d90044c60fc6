-- Shut a session's fence, which voids any exchange still on its way, and see which of its lists hold jobs.
-- request  identity, session, lists; holders, the prefix of the names under which its runs hold permits
-- Returns  the number of the last fetch that Redis served it (or nil), then each such list's position and length;
--          then the problems
-- uses: holders sessions
local request = cjson.decode(ARGV[1])
call("SREM", $FENCE .. request.identity, request.session)
free_holders(request.identity, request.holders, {}) -- First, so that an interrupted job lands ahead of the waiter woken.
local reply = { last_fetch_of(request.identity, request.session) or false }
for position, list in ipairs(request.lists) do
  local length = call("LLEN", list.key)
  if length > 0 then
    reply[#reply + 1] = { position - 1, length }
  end
end
return { reply, problems }
