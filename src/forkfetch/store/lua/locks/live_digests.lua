-- One page of the reaper's look through a list or a sorted set.
-- request  key, cursor, count
-- Returns  the next cursor, and the lock digests of the jobs seen, and the size of those jobs together
-- uses: paging stamps
local request = cjson.decode(ARGV[1])
local cursor, entries = page(request.key, request.cursor, request.count)
local digests, bytes = {}, 0
local function keep(digest)
  digests[#digests + 1] = digest
end
for _, entry in ipairs(entries) do
  each_digest(entry, keep)
  bytes = bytes + #entry
end
return { cursor, digests, bytes }
