-- One page of the reaper's look through a list or a sorted set.
-- ARGV     key, cursor, page size
-- Returns  the next cursor, and the lock digests of the jobs seen
-- uses: paging stamps
local cursor, entries = page(ARGV[1], ARGV[2], tonumber(ARGV[3]))
local digests = {}
local function keep(digest)
  digests[#digests + 1] = digest
end
for _, entry in ipairs(entries) do
  each_digest(entry, keep)
end
return { cursor, digests }
