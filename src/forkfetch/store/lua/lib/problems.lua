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
  call_if_right_type("LPUSH", $BAD_JOBS, whole(now()) .. " " .. line)
  call_if_right_type("LTRIM", $BAD_JOBS, "0", "19")
  call("EXPIRE", $BAD_JOBS, "86400")
  return line
end

-- Returns false and the reason if the step fails. A lack of rights is the server's fault and not the job's.
local function try(step, ...)
  local ok, result = pcall(step, ...)
  if not ok and not string.find(result, "WRONGTYPE") then
    for _, words in ipairs({ "NOPERM", "ACL failure", "user executing the script" }) do
      if string.find(result, words, 1, true) then
        error(result, 0)
      end
    end
  end
  return ok, result
end

local function try_or_report(what, step, ...)
  local ok, reason = try(step, ...)
  if not ok then
    report("Could not " .. what .. ": " .. reason)
  end
  return ok
end
