-- How far workers may take a full Redis past its maxmemory. room.py has their side of this.
local room = {}

-- Shares of the allowance. Failures slow the fetches first, which leaves their retries room to enqueue. New jobs wait
-- before outcomes do, so that a job which enqueues without end leaves room to run what it has enqueued.
room.PACES_FETCHES, room.FOR_NEW_JOBS, room.FOR_RUNNING_JOBS = 0.25, 0.75, 1

-- The share of the allowance that is in use. Nil on a server that will not say how much memory it uses.
function room.share_used()
  local facts = redis.pcall("INFO", "memory")
  local function bytes(field)
    return type(facts) == "string" and tonumber(string.match(facts, "\n" .. field .. ":(%d+)"))
  end

  local used, most = bytes("used_memory"), bytes("maxmemory")
  if used and most and most > 0 then
    local counted = used - (bytes("mem_not_counted_for_evict") or 0)
    return (counted - most) / math.max(most * $ALLOWANCE_PERCENT / 100, $LEAST_ALLOWANCE)
  end
end

-- In a worker, let this script write on a full Redis until that `share` of the allowance is in use.
-- Past that, and in any other process, Redis refuses the script's first write.
function room.use_allowance(share)
  if $ALLOWANCES > 0 and type(redis.pcall("SET", KEYS[1], "", "XX")) == "table" then -- It changes nothing.
    if (room.share_used() or 0) < $ALLOWANCES * share then
      require("base").allow_writes_when_full()
    end
  end
end

return room
