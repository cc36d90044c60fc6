-- Move dead jobs to the back of their queues, each only if it can have its unique lock again.
-- ARGV       for each job, the four parts that move.lua takes
-- Returns    for each job, 1 if it moved, 0 if it was not there, 2 if another job holds its lock
-- Invariant  a retry by hand lets no duplicate in
-- uses: places locks status
local function revive(move, old, new)
  if not holds(move.source, old) then
    return 0
  end
  local holder = move.relock and lock_holder(move.relock)
  if holder and holder ~= move.jid and move.relock.on_conflict ~= "reschedule" then -- That kind waits for it later.
    return 2
  end
  local place = push(move.queue, new, false)
  remove(move.source, old)
  if move.relock and not holder then
    take_lock(move.relock, move.jid, move.name)
  end
  stamp(place, new)
  set_status(move.jid, move.status)
  return 1
end

allow_writes_when_full()
local verdicts = {}
for at = 1, #ARGV, 4 do
  verdicts[#verdicts + 1] = revive(cjson.decode(ARGV[at]), ARGV[at + 1], ARGV[at + 2])
end
return verdicts
