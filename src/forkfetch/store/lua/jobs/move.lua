-- Move jobs from one place, each with all that goes with it: its lock, its permits and its status.
-- request    source; moves; guard, without which nothing moves; frees_permits
-- ARGV[2..]  three for each move
-- Returns    for each, an Answer of moves.py; then the problems
-- uses: moves sessions
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
if not allows(request.guard) then
  local answers = {}
  for position = 1, #request.moves do
    answers[position] = GONE
  end
  return { answers, problems }
end
if request.frees_permits then
  release_permits(request.source.key) -- First, so that an interrupted job lands ahead of the waiter woken.
end
request.source.is_recent = true -- A working list is emptied newest first.
return { make_moves(request.source, request.moves, 2), problems }
