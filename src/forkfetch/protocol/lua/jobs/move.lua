-- Move jobs from one place, each with all that goes with it: its lock, its permits and its status.
-- request    source; moves; guard, without which nothing moves; frees_permits; history, if a move has a cut_run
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
  local cells = {}
  local function count(name, outcome, news)
    local cell = cells[name] or { [0] = 0 }
    cells[name], cell[outcome] = cell, (cell[outcome] or 0) + 1
    for field, number in pairs(news) do
      cell[tonumber(field)] = (cell[tonumber(field)] or 0) + number
    end
  end
  for position, move in ipairs(request.moves) do
    local name, outcome, news = unpack(move.cut_run or {})
    outcome = answers[position] == CANCELLED and request.history.cancelled or answers[position] == MOVED and outcome
    if name and type(outcome) == "number" then
      count(name, outcome, news)
      count($ALL_NAMES, outcome, news)
    end
  end
  for name, cell in pairs(cells) do -- The jobs have moved, whatever becomes of this.
    pcall(add_to_history, "jobs", request.history.levels, now(), { name }, { cell })
  end
end
return { answers, problems }
