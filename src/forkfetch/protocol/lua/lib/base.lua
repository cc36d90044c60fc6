-- Like redis.call, but its error names the line that called, and a key that has the wrong type. That costs a little,
-- so what runs for every job uses `call_on_sound_key` for a key whose type is known or does not matter.
local call_on_sound_key = redis.call
local function call(...)
  local reply = redis.pcall(...)
  if type(reply) == "table" and reply.err then
    local command, key = ...
    error(string.find(reply.err, "^WRONGTYPE") and reply.err .. " (" .. command .. " " .. key .. ")" or reply.err, 2)
  end
  return reply
end

-- For a key that another program may have taken for something else. Gives nil if one has.
local function call_if_right_type(...)
  local reply = redis.pcall(...)
  if type(reply) ~= "table" or not reply.err then
    return reply
  elseif not string.find(reply.err, "^WRONGTYPE") then
    error(reply.err, 2)
  end
  return nil
end

-- At maxmemory Redis refuses a script's first write if that could grow the data, and allows every later one.
-- Opening with a removal of the declared key, which never exists, is what lets a full Redis drain.
local function allow_writes_when_full()
  call("DEL", KEYS[1])
end

local moment
local function now()
  if not moment then
    local time = redis.pcall("TIME")
    if time.err then
      -- uses: clock_without_time
      time = { time_by_expiry(time.err), 0 }
    end
    moment = time[1] + time[2] / 1e6
  end
  return moment
end

-- A number goes to a command only through one of these three. Left to itself, Redis 7.2 writes a round one with an
-- exponent, which is no integer to Redis or to Python. It also truncates one that a script returns.
local function exact(number)
  return string.format("%.17g", number)
end

local function whole(number)
  return string.format("%d", number)
end

local last_seconds, last_milliseconds -- The jobs of one exchange mostly share a ttl.
local function milliseconds(seconds)
  if seconds ~= last_seconds then
    last_seconds, last_milliseconds = seconds, whole(math.ceil(seconds * 1000))
  end
  return last_milliseconds
end
