-- uses: base
-- One page of a queue or a sorted set. The cursor is "0" at the start, and again once it is all read.
-- An entry that stays in place throughout is in at least one page.
local OVERLAP = 8 -- For removals by other programs, which nobody counts.

local function page(key, cursor, count)
  local kind = call("TYPE", key).ok
  if kind ~= "list" and kind ~= "zset" then
    return "0", {}
  elseif kind == "zset" then
    local scan, entries = call("ZSCAN", key, string.match(cursor, "%d+"), "COUNT", whole(count)), {}
    for at = 1, #scan[2], 2 do
      entries[#entries + 1] = scan[2][at]
    end
    return scan[1], entries
  end
  -- From the left: pushes then only repeat entries, and each removal may have pulled one behind the cursor.
  local removals = tonumber(call("GET", $REMOVALS) or 0)
  local offset, removals_before = string.match(cursor, "(%d+) (%d+)")
  local first = offset and math.max(offset - math.abs(removals - removals_before) - OVERLAP, 0) or 0
  local size = count + OVERLAP
  local entries = call("LRANGE", key, whole(first), whole(first + size - 1))
  return #entries < size and "0" or string.format("%d %d", first + size, removals), entries
end
