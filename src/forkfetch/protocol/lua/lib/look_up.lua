-- uses: base
-- By the index: a job's place, its text and when it went there, or nothing.
local function look_up(jid)
  local entry = call_if_right_type("HGET", $INDEX, jid)
  if entry then
    local moved_at, place, first = string.match(entry, "^(%S+) ([^\n]*)\n()")
    return cjson.decode(place), string.sub(entry, first), tonumber(moved_at)
  end
end

local function has_ended(status)
  return status == "succeeded" or status == "cancelled" or status == "dead" or status == "expired"
end
