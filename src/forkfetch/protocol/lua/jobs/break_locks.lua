-- Free locks by hand, unless another job has taken them since they were listed.
-- request  locks, each a digest and a jid
-- Returns  how many it freed
-- uses: locks
local request = cjson.decode(ARGV[1])
local freed = 0
for _, lock in ipairs(request.locks) do
  if lock_holder(lock.digest) == lock.jid then
    freed = freed + drop_lock(lock.digest)
  end
end
return freed
