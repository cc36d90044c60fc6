-- At maxmemory Redis refuses a script's first write if that could grow the data, and allows every later one.
-- Opening with a removal of the declared key, which never exists, is what lets a full Redis drain.
local function allow_writes_when_full()
  redis.call("DEL", KEYS[1])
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

-- Some servers would write a round number with an exponent, and then refuse it as an integer.
local function whole(number)
  return string.format("%d", number)
end

local function milliseconds(seconds)
  return whole(math.ceil(seconds * 1000))
end
