-- One step of releasing or cancelling a batch's members.
-- request  cancel, the id of a batch to begin cancelling; or work, which the caller was left; or neither, for any due
-- Returns  whether there was anything to do, and the work left; then the problems
-- uses: batch_work
local request = cjson.decode(ARGV[1])
local FEW_MEMBERS = 1000

work_due_in = next(request) and $CALLERS_HEAD_START or 0
if request.cancel then
  allow_writes_when_full()
  return { { begin_cancelling(request.cancel) and 1 or 0, work_left }, problems }
end
local work = request.work or call("ZRANGEBYSCORE", $BATCH_WORK, "-inf", exact(now()), "LIMIT", "0", "1")[1]
if not (work and call("ZSCORE", $BATCH_WORK, work)) then
  return { { 0, {} }, problems }
end
-- A member takes more room once it is released. So a full Redis lets out only enough to keep workers draining it.
local id = string.match(work, " (.*)")
if call("HEXISTS", $BATCH .. id, "drops_as") == 1 or call("ZCARD", $MEMBERS .. id) < FEW_MEMBERS then
  allow_writes_when_full()
end
local written = redis.pcall("ZADD", $BATCH_WORK, exact(now() + 1), work) -- Also, a step that fails lets other work by.
if type(written) == "table" then
  allow_writes_when_full()
  call("ZADD", $BATCH_WORK, exact(now() + 0.05), work)
else
  do_work(work)
end
return { { 1, work_left }, problems }
