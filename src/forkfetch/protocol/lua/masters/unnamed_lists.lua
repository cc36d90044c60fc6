-- Which of these working lists hold jobs and belong to no master.
-- ARGV[2..]  the lists
-- Returns    the key and length of each
-- uses: base
local owners, named, found = call("HKEYS", $REGISTRY), {}, {}
for _, identity in ipairs(call("SMEMBERS", $PROCESSES)) do
  if call("EXISTS", $HEARTBEAT .. identity) == 1 then -- Its next beat restores a registry entry that was deleted.
    owners[#owners + 1] = identity
  end
end
for _, identity in ipairs(owners) do
  for _, list in ipairs(call("HKEYS", $LISTS .. identity)) do
    named[list] = true
  end
end
for at = 2, #ARGV do
  local list = ARGV[at]
  local length = named[list] and 0 or call("LLEN", list)
  if length > 0 then
    found[#found + 1] = { list, length }
  end
end
return found
