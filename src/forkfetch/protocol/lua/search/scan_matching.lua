-- One page of a search that misses nothing.
-- request  key, cursor, count; exact, text to look for; needles, as holds_needles takes them; with_withdrawn
-- Returns  the next cursor, then the entry and score (nil in a list) of each that holds the text
-- uses: needles paging withdrawn
local request = cjson.decode(ARGV[1])
local key, found = request.key, {}
local is_set = call("TYPE", key).ok == "zset"
local cursor, entries = page(key, request.cursor, request.count)
for _, entry in ipairs(entries) do
  if string.find(entry, request.exact, 1, true) and holds_needles(entry, request.needles)
    and (request.with_withdrawn or not is_withdrawn(key, entry)) then
    found[#found + 1] = { entry, is_set and call("ZSCORE", key, entry) }
  end
end
return { cursor, found }
