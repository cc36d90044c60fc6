-- Move jobs from one place, each with all that goes with it: its lock, its permits and its status.
-- request    source; moves; guard, without which nothing moves; frees_permits
-- ARGV[2..]  three for each move
-- Returns    for each, 1 if it moved, 0 if it was not there, 2 if another job holds the lock that it needs
-- uses: moves sessions
local request = cjson.decode(ARGV[1])

local function allowed(guard)
  if guard.silent and redis.call("EXISTS", $HEARTBEAT .. guard.silent) == 1 then
    return false
  end
  return not guard.session or last_fetch_of(guard.identity, guard.session) == guard.fetch_number
end

allow_writes_when_full()
if not allowed(request.guard) then
  local answers = {}
  for position = 1, #request.moves do
    answers[position] = GONE
  end
  return answers
end
if request.frees_permits then
  release_permits(request.source.key) -- First, so that an interrupted job lands ahead of the waiter woken.
end
return make_moves(request.source, request.moves, 2)
