-- A bucket of the history is a hash, from a name to a cell: a MessagePack map of numbers (history.py).
local base = require("base")
local call, whole = base.call, base.whole
local history = {}

local function merged(stored, news, merge)
  local ok, cell = pcall(cmsgpack.unpack, stored or "")
  cell = ok and type(cell) == "table" and cell or {}
  for field, number in pairs(news) do
    cell[field] = merge(tonumber(cell[field]) or 0, number)
  end
  return cmsgpack.pack(cell)
end

local function merge_into(key, names, cells, merge)
  local stored, fields, room, overflow = call("HMGET", key, unpack(names)), {}, nil, nil
  for at, name in ipairs(names) do
    local is_new = not stored[at] and name ~= $ALL_NAMES
    room = is_new and (room or $MOST_HISTORY_NAMES - #call("HKEYS", key)) - 1 or room
    if name == $OTHER_NAMES or is_new and room < 0 then
      overflow = merged(overflow or call("HGET", key, $OTHER_NAMES), cells[at], merge)
    else
      fields[#fields + 1], fields[#fields + 2] = name, merged(stored[at], cells[at], merge)
    end
  end
  if overflow then
    fields[#fields + 1], fields[#fields + 2] = $OTHER_NAMES, overflow
  end
  call("HSET", key, unpack(fields))
end

-- Add the cells to the bucket of each level that `moment` is in. Those of jobs are summed, and queues keep their peaks.
function history.add(kind, levels, moment, names, cells)
  local merge = kind == "queues" and math.max or function(a, b) return a + b end
  for _, level in ipairs(levels) do
    local step, kept = unpack(level)
    local start = math.floor(moment / step) * step
    local key = $HISTORY .. kind .. ":" .. whole(step) .. ":" .. whole(start)
    merge_into(key, names, cells, merge)
    call("EXPIRE", key, whole(math.ceil(start + step + kept - base.now())))
  end
end

-- Count runs that their workers could not. Each is a CutRun of moves.py.
function history.add_runs(levels, runs)
  local cells = {}
  for _, run in ipairs(runs) do
    local name, outcome, news = unpack(run)
    for _, counted_as in ipairs({ name, $ALL_NAMES }) do
      local cell = cells[counted_as] or { [0] = 0 }
      cells[counted_as], cell[outcome] = cell, (cell[outcome] or 0) + 1
      for field, number in pairs(news) do
        cell[tonumber(field)] = (cell[tonumber(field)] or 0) + number
      end
    end
  end
  for name, cell in pairs(cells) do
    history.add("jobs", levels, base.now(), { name }, { cell })
  end
end

return history
