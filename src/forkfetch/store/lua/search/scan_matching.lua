-- One page of a search that misses nothing.
-- request  key, cursor, count; needle, the text to look for, which is in lower case if any_case; with_withdrawn
-- Returns  the next cursor, then the entry and score (nil in a list) of each that holds the text
-- uses: paging withdrawn
local request = cjson.decode(ARGV[1])
local key, found = request.key, {}
local is_set = call("TYPE", key).ok == "zset"
local cursor, entries = page(key, request.cursor, request.count)
for _, entry in ipairs(entries) do
  if string.find(request.any_case and string.lower(entry) or entry, request.needle, 1, true)
    and (request.with_withdrawn or not is_withdrawn(key, entry)) then
    found[#found + 1] = { entry, is_set and call("ZSCORE", key, entry) }
  end
end
return { cursor, found }
