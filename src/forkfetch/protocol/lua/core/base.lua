-- What every script needs: commands, the time, numbers as text, a budget, and a way to carry on past a problem.
local base = {}
local try_call = redis.pcall

-- Like redis.call, but its error names the line that called, and a key that has the wrong type.
function base.call(...)
  local reply = try_call(...)
  if type(reply) == "table" and reply.err then
    local command, key = ...
    error(string.find(reply.err, "^WRONGTYPE") and reply.err .. " (" .. command .. " " .. key .. ")" or reply.err, 2)
  end
  return reply
end

-- For a key that another program may have taken for something else. Gives nil if one has.
function base.call_if_right_type(...)
  local reply = try_call(...)
  if type(reply) ~= "table" or not reply.err then
    return reply
  elseif not string.find(reply.err, "^WRONGTYPE") then
    error(reply.err, 2)
  end
  return nil
end

local call = base.call

-- At maxmemory Redis refuses a script's first write if that could grow the data, and allows every later one.
-- Opening with a removal of the declared key, which never exists, is what lets a full Redis drain.
function base.allow_writes_when_full()
  call("DEL", KEYS[1])
end

-- Some hosted servers refuse TIME in a script. A key that expires at a known moment tells the time to the millisecond.
local function time_by_expiry(refusal)
  local find = string.find
  if not (find(refusal, "nknown") or find(refusal, "not allowed") or find(refusal, "upported")) then
    error(refusal, 2) -- Such as a missing right, which can be given.
  end
  local end_text = "7258118400000" -- The year 2200.
  local left = call("PTTL", $CLOCK)
  if left < 0 then
    call("SET", $CLOCK, "", "PXAT", end_text)
    left = call("PTTL", $CLOCK)
  end
  return (end_text - left) / 1000
end

local moment
function base.now()
  if not moment then
    local time = redis.pcall("TIME")
    moment = time.err and time_by_expiry(time.err) or time[1] + time[2] / 1e6
  end
  return moment
end

-- A number goes to a command only through one of these three. Left to itself, Redis 7.2 writes a round one with an
-- exponent, which is no integer to Redis or to Python. It also truncates a number that a script returns.
function base.whole(number)
  return string.format("%d", number)
end

-- Dragonfly is known by its Lua 5.4. There an error starts with a dash, "%d" refuses a fraction, and a score comes as a
-- number, which `..` would cut to 14 digits. This gives scripts what Redis does.
if math.type then
  local function as_text(score)
    return type(score) == "number" and string.format("%.17g", score) or score
  end
  function try_call(command, ...)
    local reply = redis.pcall(command, ...)
    if type(reply) ~= "table" then
      return command == "ZSCORE" and as_text(reply) or reply
    elseif reply.err then
      reply.err = string.gsub(reply.err, "^%-", "")
    elseif string.find(command, "^Z") then
      for at = 1, #reply do
        reply[at] = as_text(reply[at])
      end
    end
    return reply
  end
  function base.whole(number)
    return string.format("%d", math.floor(number))
  end
end

local last_number, last_text -- Formatting is slow, and the jobs of one script mostly share a time or a ttl.
function base.exact(number)
  if number ~= last_number then
    last_number, last_text = number, string.format("%.17g", number)
  end
  return last_text
end

local last_seconds, last_milliseconds
function base.milliseconds(seconds)
  if seconds ~= last_seconds then
    last_seconds, last_milliseconds = seconds, base.whole(math.ceil(seconds * 1000))
  end
  return last_milliseconds
end

function base.queue_key(name, lane)
  return lane and $LANE .. lane .. ":" .. name or $QUEUE .. name
end

-- The name, in keys, of a limit's line for one queue.
function base.line(limit, queue)
  return limit .. "\n" .. queue
end

-- How many more jobs this script may choose to move. A large job counts as several.
base.budget = $JOBS_PER_SCRIPT
function base.spend(text)
  base.budget = base.budget - 1 - math.floor(#text / 5000)
end

-- What went wrong with one job or key, and must not fail the whole script. The script returns these, to be logged.
base.problems = {}
function base.report(problem)
  if problem ~= base.problems[#base.problems] then
    table.insert(base.problems, problem)
  end
end

-- Like pcall. A missing right or command is the server's fault and not the job's, so that error is raised again.
function base.try(step, ...)
  local ok, result = pcall(step, ...)
  if not ok and not string.find(result, "WRONGTYPE") then
    for _, words in ipairs({ "NOPERM", "ACL failure", "user executing the script", "command called from" }) do
      if string.find(result, words, 1, true) then
        error(result, 0)
      end
    end
  end
  return ok, result
end

function base.try_or_report(what, step, ...)
  local ok, reason = base.try(step, ...)
  if not ok then
    base.report("Could not " .. what .. ": " .. reason)
  end
  return ok
end

return base
