-- At maxmemory Redis refuses a script's first write if that could grow the data, and allows every later one.
-- Opening with a removal of nothing is what lets a full Redis drain.
local function allow_writes_when_full()
  redis.call("DEL", $NOTHING)
end

local moment
local function now()
  if not moment then
    local time = redis.call("TIME")
    moment = time[1] + time[2] / 1e6
  end
  return moment
end

-- Redis would truncate a returned number to an integer.
local function as_text(number)
  return string.format("%.6f", number)
end

local function milliseconds(seconds)
  return string.format("%d", math.ceil(seconds * 1000))
end
