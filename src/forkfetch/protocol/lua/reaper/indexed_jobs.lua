-- One page of the index.
-- request  cursor, count
-- Returns  the next cursor; the jids; and the size of their entries together. Nil if it is empty, or an older
--          master is registered
-- uses: format
local request = cjson.decode(ARGV[1])
if call("TYPE", $INDEX).ok ~= "hash" or older_master() then
  return false
end
local scan, jids, bytes = call("HSCAN", $INDEX, request.cursor, "COUNT", whole(request.count)), {}, 0
for at = 1, #scan[2], 2 do
  jids[#jids + 1], bytes = scan[2][at], bytes + #scan[2][at + 1]
end
return { scan[1], jids, bytes }
