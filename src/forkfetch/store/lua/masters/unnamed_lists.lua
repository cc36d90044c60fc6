-- Which of these working lists hold jobs and belong to no master.
-- ARGV[2..]  the lists
-- Returns    the key and length of each
local owners, named, found = redis.call("HKEYS", $REGISTRY), {}, {}
for _, identity in ipairs(redis.call("SMEMBERS", $PROCESSES)) do
  if redis.call("EXISTS", $HEARTBEAT .. identity) == 1 then -- Its next beat restores a registry entry that was deleted.
    owners[#owners + 1] = identity
  end
end
for _, identity in ipairs(owners) do
  for _, list in ipairs(redis.call("HKEYS", $LISTS .. identity)) do
    named[list] = true
  end
end
for at = 2, #ARGV do
  local list = ARGV[at]
  local length = named[list] and 0 or redis.call("LLEN", list)
  if length > 0 then
    found[#found + 1] = { list, length }
  end
end
return found
