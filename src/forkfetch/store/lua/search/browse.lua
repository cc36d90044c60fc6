-- Some entries of a list or a sorted set, by rank.
-- request  key; order, which is "list" (from the right), "earliest" or "latest"; first, a rank; count;
--          needle, the lower-case text to look for
-- Returns  the rank, entry and score (nil in a list) of each that holds the text, in any letter case,
--          and is not withdrawn
-- uses: withdrawn
local request = cjson.decode(ARGV[1])
local key, order, first, needle = request.key, request.order, request.first, request.needle
local last, is_list = first + request.count - 1, order == "list"
local entries = is_list and call("LRANGE", key, whole(-1 - last), whole(-1 - first))
  or call(order == "latest" and "ZREVRANGE" or "ZRANGE", key, whole(first), whole(last))
local found = {}
for step = 1, #entries do
  local entry = entries[is_list and #entries + 1 - step or step]
  if (needle == "" or string.find(string.lower(entry), needle, 1, true)) and not is_withdrawn(key, entry) then
    found[#found + 1] = { first + step - 1, entry, not is_list and call("ZSCORE", key, entry) }
  end
end
return found
