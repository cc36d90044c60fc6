-- Waking what waits for a job to end. A waiter is a list that starts with its kind, and is kept in the job's record.
local base, endings = require("base"), require("endings")
local call = base.call
local waiters = {}

-- The work "wake TOKEN" goes on with this.
function waiters.wake_duplicates(token)
  if require("duplicates").take_waiters(token, endings.to_wake) then
    require("batches").leave_work("wake " .. token)
  end
end

-- A batch's waiters follow a job that is replaced, to the newest call for its lock. Returns whether this one has.
local function follow(woken)
  local duplicates, kind, id = require("duplicates"), unpack(woken.waiter)
  local newest = duplicates.unfinished(require("locks").owner(woken.replaced.lock))
    or duplicates.unfinished(woken.replaced.by)
  if not newest then -- The newer call has been cancelled, so nothing does the work.
    return false
  elseif kind == "member" then
    require("batches").follow(id, woken.jid, newest)
  elseif kind == "duplicates" then
    duplicates.attach(id, newest)
  else
    duplicates.wait_for(newest, woken.waiter)
  end
  return true
end

local function wake(woken)
  local kind, id, token = unpack(woken.waiter)
  if kind == "result" then -- The item stays on the list, for every caller that blocks on it.
    call("RPUSH", $ENDED .. woken.jid, "1")
    call("PEXPIRE", $ENDED .. woken.jid, base.milliseconds(woken.details.ttl or 1))
  elseif woken.replaced and follow(woken) then
    return
  elseif kind == "member" then
    require("batches").end_member(id, woken.jid, woken)
  elseif kind == "callback" then
    require("batches").let_lapse(id, token)
  elseif kind == "duplicates" then
    require("duplicates").note_ending(id, woken)
    waiters.wake_duplicates(id)
  elseif kind == "count additions" then
    require("releasing").count_additions(woken.adds)
  elseif kind == "release additions" then
    require("releasing").release_additions(woken.adds, woken.jid)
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
