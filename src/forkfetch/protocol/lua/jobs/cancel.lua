-- Cancel a job without a search.
-- request  jid; running, to stop it if it has started; list, the working list on which a search has found it
-- ARGV[2]  with `list`, its text
-- Returns  "cancelled", "ended", "running" if it is left to run, or "unknown"; then the problems
-- uses: cancelling
local request = cjson.decode(ARGV[1])
allow_writes_when_full()
local answer, list = cancel_job(request.jid)
if answer == "unknown" and request.list and call("LPOS", request.list, ARGV[2]) then
  answer, list = "running", request.list
end
if answer == "running" and request.running then
  local identity = raise_format()
  if identity then
    return refusal_for(identity)
  end
  mark_cancelling(request.jid, list)
  answer = "cancelled"
end
return { answer, problems }
