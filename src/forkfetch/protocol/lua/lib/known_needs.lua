-- The script is rendered with a line for each job that a fetch can admit: its name, a tab, and its JobNeeds of
-- limits.py, both as JSON. This finds them for a payload that starts with its name, as forkfetch's do.
local needs_by_name, last_head, last_name = {}, nil, nil
local function needs_of(text)
  -- Matching is slow, and jobs of one name come in rows.
  if not (last_head and string.sub(text, 1, #last_head) == last_head) then
    last_head, last_name = string.match(text, '^({%s*"class":%s*("[^"]*"))')
  end
  if last_name and needs_by_name[last_name] == nil then
    local known = $KNOWN_NEEDS
    local _, last = string.find(known, "\n" .. last_name .. "\t", 1, true)
    needs_by_name[last_name] = last ~= nil and cjson.decode(string.match(known, "[^\n]*", last + 1))
  end
  return last_name and needs_by_name[last_name]
end
