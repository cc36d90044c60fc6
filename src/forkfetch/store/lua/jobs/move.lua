-- Move jobs from one place, each with all that goes with it: its lock, its permits and its status.
-- request    source; moves; guard, without which nothing moves; frees_permits; history, if a move is for a crash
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
local answers = make_moves(request.source, request.moves, 2)
if request.history then
  -- uses: history
  local crashes = {}
  for position, move in ipairs(request.moves) do
    if move.crash_of and answers[position] == MOVED then
      crashes[move.crash_of], crashes[$ALL_NAMES] = (crashes[move.crash_of] or 0) + 1, (crashes[$ALL_NAMES] or 0) + 1
    end
  end
  for name, count in pairs(crashes) do -- The jobs have moved, whatever becomes of this.
    pcall(add_to_history, "jobs", request.history.levels, now(), { name }, { { [0] = 0, [request.history.field] = count } })
  end
end
return { answers, problems }
