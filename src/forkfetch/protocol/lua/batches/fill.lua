-- Set entries aside on a list that lapses and, with the last of them, open their batch.
-- A full Redis refuses a producer, and not a member that adds.
-- request    token; before, how many entries the list must have; id, of the batch to be, unless a member is adding;
--            total, is_chain, then_name and on_failure_name, with the last entries
-- ARGV[2..]  the callbacks' entries, if any; then at most 1,000 members' entries
-- Returns    "done", "taken" if a batch has that id, or "lapsed"; the work left; then the problems
-- Invariant  no member is enqueued before the step that counts them all
-- uses: format releasing
local request = cjson.decode(ARGV[1])
local FILL_SECONDS = "3600"
local list, fields, first = $UNRELEASED .. request.token, request.is_chain and { "is_chain", "1" } or {}, 2

if call("PTTL", list) == -1 or request.id and call("HGET", $BATCH .. request.id, "token") == request.token then
  return { { "done", {} }, problems } -- It is a repeat, or late: these entries count already.
elseif not request.id then
  allow_writes_when_full()
elseif call("EXISTS", $BATCH .. request.id) == 1 then
  call("EXPIRE", list, "1")
  return { { "taken", {} }, problems }
else
  local identity = raise_format()
  if identity then
    return refusal_for(identity)
  end
end
for _, kind in ipairs({ "then", "on_failure" }) do
  if request[kind .. "_name"] then
    for _, part in ipairs({ kind, ARGV[first], kind .. "_name", request[kind .. "_name"] }) do
      fields[#fields + 1] = part
    end
    first = first + 1
  end
end

local length, count = call("LLEN", list), #ARGV - first + 1
if length == request.before and count > 0 then
  call("LPUSH", list, unpack(ARGV, first))
  call("EXPIRE", list, FILL_SECONDS)
elseif length ~= request.before + count then -- Else it is a repeat.
  return { { "lapsed", {} }, problems }
end

if request.total then
  open_batch(request, unpack(fields))
  call("PERSIST", list)
  work_due_in = $CALLERS_HEAD_START
  if request.total == 0 then
    end_batch(request.id)
  elseif request.is_chain then
    call("HSET", $BATCH .. request.id, "positions", "0")
    continue_chain(request.id, request.token, request.total, false)
  else
    release(request.token, request.id)
  end
end
return { { "done", work_left }, problems }
