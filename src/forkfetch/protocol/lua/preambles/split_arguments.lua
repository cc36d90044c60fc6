-- Goes before a script whose arguments were too many to send one by one.
-- ARGV[1]  their sizes, as JSON
-- ARGV[2]  their bytes
local ARGV = (function(sizes, all)
  local parts, first = {}, 1
  for at, size in ipairs(cjson.decode(sizes)) do
    parts[at], first = string.sub(all, first, first + size - 1), first + size
  end
  return parts
end)(ARGV[1], ARGV[2]);
