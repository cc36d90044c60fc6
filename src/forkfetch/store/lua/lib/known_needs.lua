-- The script is rendered with a line for each job that a fetch can admit: its name, a tab, and its JobNeeds of
-- limits.py, both as JSON. This finds them for a payload that starts with its name, as forkfetch's do.
local needs_by_name = {}
local function needs_of(text)
  local name, known = string.match(text, '^{%s*"class":%s*("[^"]*")'), $KNOWN_NEEDS
  if name and needs_by_name[name] == nil then
    local _, last = string.find(known, "\n" .. name .. "\t", 1, true)
    needs_by_name[name] = last ~= nil and cjson.decode(string.match(known, "[^\n]*", last + 1))
  end
  return name and needs_by_name[name]
end
