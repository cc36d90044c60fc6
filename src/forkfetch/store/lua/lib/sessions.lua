-- A session's record is the number of its last exchange, that of the last one to fetch, and the last reply.
local function last_fetch_of(identity, session)
  return string.match(redis.call("HGET", $SESSIONS .. identity, session) or "", "^%d+ (%d+)")
end
