-- Waking what waits for a job to end. A waiter is a list that starts with its kind, and is kept in the job's record.
local base, endings = require("base"), require("endings")
local waiters = {}

local function wake(woken)
  local kind, batch = unpack(woken.waiter)
  if kind == "result" then -- The item stays on the list, for every caller that blocks on it.
    base.call("RPUSH", $ENDED .. woken.jid, "1")
    base.call("PEXPIRE", $ENDED .. woken.jid, base.milliseconds(woken.details.ttl or 1))
  elseif kind == "member" then
    require("batches").end_member(batch, woken.jid, woken.details.name, woken)
  elseif kind == "callback" then
    require("batches").let_lapse(batch)
  end
end

-- Call this after each step that may have ended a job. The list can grow meanwhile.
function waiters.wake_all()
  local to_wake, at = endings.to_wake, 1
  while to_wake[at] do
    base.try_or_report("wake what waits for a job", wake, to_wake[at])
    at = at + 1
  end
  if at > 1 then
    endings.to_wake = {}
  end
end

return waiters
