-- uses: base envelopes
-- What went wrong with one job or key, and must not fail the whole script. The script returns these, to be logged.
local problems = {}

local function report(problem)
  if problem ~= problems[#problems] then
    problems[#problems + 1] = problem
  end
end

-- Keeps the last few for a day, for `doctor`.
local function remember_bad_job(text, what)
  local job = envelope_of(text)
  local name = job.class and job.class .. " jid=" .. (job.jid or "?") or "An entry of " .. #text .. " bytes"
  local line = string.gsub(name, "[^ -~]", "?") .. " " .. what
  call_if_right_type("LPUSH", $BAD_JOBS, whole(math.floor(now())) .. " " .. line)
  call_if_right_type("LTRIM", $BAD_JOBS, "0", "19")
  call("EXPIRE", $BAD_JOBS, "86400")
  return line
end

-- A missing right or command is the server's fault and not the job's, so that error is raised again.
local function unless_forbidden(reason)
  for _, words in ipairs({ "NOPERM", "ACL failure", "user executing the script", "command called from" }) do
    if string.find(reason, words, 1, true) and not string.find(reason, "WRONGTYPE") then
      error(reason, 0)
    end
  end
  return reason
end

-- Returns false and the reason if the step fails.
local function try(step, ...)
  local ok, result = pcall(step, ...)
  if ok then
    return true, result
  end
  return false, unless_forbidden(result)
end

local function try_or_report(what, step, ...)
  local ok, reason = try(step, ...)
  if not ok then
    report("Could not " .. what .. ": " .. reason)
  end
  return ok
end
