-- How many jobs each place holds. One whose key has the wrong type holds none.
-- request  places
-- uses: base
local sizes = {}
for position, place in ipairs(cjson.decode(ARGV[1]).places) do
  local is_list = place.kind == "queue" or place.kind == "working"
  sizes[position] = call_if_right_type(is_list and "LLEN" or "ZCARD", place.key) or 0
end
return sizes
