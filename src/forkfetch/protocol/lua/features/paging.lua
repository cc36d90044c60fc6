-- Reading places a page at a time. An entry that stays in its place throughout is on at least one page.
local base, places = require("base"), require("places")
local call_if_right_type, whole = base.call_if_right_type, base.whole
local paging = {}

local OVERLAP = 8 -- For removals by other programs, which nobody counts.
local MOST_BYTES = 1048576

local removals
local function count_removals()
  removals = removals or tonumber(call_if_right_type("GET", $REMOVALS)) or 0
  return removals
end

-- A list is read from its back: pushes then only repeat entries, and each removal may pull one behind the cursor.
local function first_position(place, cursor)
  local position, removals_before = string.match(cursor, "(%d+) (%d+)")
  if position then
    return math.max(position - math.abs(count_removals() - removals_before) - OVERLAP, 0)
  end
  return places.is_list(place) and 0 or cursor
end

-- Returns the entries, a sorted set's scores, and the position to go on from, which is nil at the end.
local function read_some(place, position, count)
  if place.kind == "working" then -- It is short, and its jobs leave from the middle without being counted.
    return call_if_right_type("LRANGE", place.key, "0", "-1") or {}, {}
  elseif places.is_list(place) then
    local entries = call_if_right_type("LRANGE", place.key, whole(position), whole(position + count - 1)) or {}
    return entries, {}, #entries == count and position + count or nil
  end
  local scan, entries, scores = call_if_right_type("ZSCAN", place.key, position .. "", "COUNT", whole(count)), {}, {}
  for at = 1, scan and #scan[2] / 2 or 0 do
    entries[at], scores[at] = scan[2][2 * at - 1], scan[2][2 * at]
  end
  return entries, scores, scan and scan[1] ~= "0" and scan[1] or nil
end

-- Call `visit(place's position from 0, entry, score)` for about `request.count` entries of `request.places`.
-- Returns how many places it has finished, and the cursor in the next, which is "0" at a place's start.
function paging.read(request, visit)
  local entries_left, bytes_left, cursor = request.count, MOST_BYTES, request.cursor
  for at, place in ipairs(request.places) do
    local position, count = first_position(place, cursor), OVERLAP + 1
    repeat
      local entries, scores, next_position = read_some(place, position, count)
      local bytes = 0
      for step, entry in ipairs(entries) do
        visit(at - 1, entry, scores[step])
        bytes = bytes + #entry
      end
      position, entries_left, bytes_left = next_position, entries_left - #entries - 1, bytes_left - bytes
      -- Reads start small, and grow only as far as the size of their jobs allows.
      count = math.max(math.min(8 * count, entries_left, math.floor(count * bytes_left / (bytes + 1))), 1)
    until not position or entries_left <= 0 or bytes_left <= 0
    if position then
      return at - 1, places.is_list(place) and whole(position) .. " " .. whole(count_removals()) or position
    elseif entries_left <= 0 or bytes_left <= 0 then
      return at, "0"
    end
    cursor = "0"
  end
  return #request.places, "0"
end

return paging
