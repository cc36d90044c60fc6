-- Free locks by hand, unless another job has taken them since they were listed.
-- ARGV     each lock's digest and holder
-- Returns  how many it freed
-- uses: locks
local freed = 0
for at = 1, #ARGV, 2 do
  if lock_holder({ unique_digest = ARGV[at] }) == ARGV[at + 1] then
    freed = freed + drop_lock(ARGV[at])
  end
end
return freed
