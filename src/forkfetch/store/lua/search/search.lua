-- One page of a search through a queue or a sorted set.
-- ARGV     key, cursor, page size, the text to look for
-- Returns  the next cursor, and the entries that hold the text
-- uses: paging
local cursor, entries = page(ARGV[1], ARGV[2], tonumber(ARGV[3]))
local found = {}
for _, entry in ipairs(entries) do
  if string.find(entry, ARGV[4], 1, true) then
    found[#found + 1] = entry
  end
end
return { cursor, found }
