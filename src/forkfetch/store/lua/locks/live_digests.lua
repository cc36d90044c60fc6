-- One page of the reaper's look through a list or a sorted set.
-- request  key, cursor, count
-- Returns  the next cursor, and the lock digests of the jobs seen
-- uses: paging stamps
local request = cjson.decode(ARGV[1])
local cursor, entries = page(request.key, request.cursor, request.count)
local digests = {}
local function keep(digest)
  digests[#digests + 1] = digest
end
for _, entry in ipairs(entries) do
  each_digest(entry, keep)
end
return { cursor, digests }
