-- One page of a search that ignores letter case and misses nothing.
-- ARGV     key, cursor, page size, lower-case text to look for
-- Returns  the next cursor, then the entry and score (nil in a list) of each that holds the text
-- uses: paging
local key, needle, found = ARGV[1], ARGV[4], {}
local is_set = redis.call("TYPE", key).ok == "zset"
local cursor, entries = page(key, ARGV[2], tonumber(ARGV[3]))
for at = 1, #entries do
  if needle == "" or string.find(string.lower(entries[at]), needle, 1, true) then
    found[#found + 1] = { entries[at], is_set and redis.call("ZSCORE", key, entries[at]) }
  end
end
return { cursor, found }
