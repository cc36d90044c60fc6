-- Open the session of a worker that runs many jobs at once, or open it again with the runs that are still going on.
-- request    identity, session, lists; number, which its next exchange follows; holders, the prefix of its runs' names;
--            running, the SHA-1 of each one's job; holding, the names of those that have permits
-- Returns    1, or 0 if the master is not registered and beating; then the problems
-- Invariant  afterwards the lists hold no job, and the session no permit, that the worker does not know of
-- uses: holders giving_back sessions
local request = cjson.decode(ARGV[1])
local identity = request.identity
allow_writes_when_full()
if tonumber(last_fetch_of(identity, request.session) or -1) >= request.number then -- It is a repeat, or late.
  return { call("SISMEMBER", $FENCE .. identity, request.session), problems }
end
if not open_session(request, request.number) then
  return { 0, problems }
end

local running, holding = {}, {}
for _, hash in ipairs(request.running) do
  running[hash] = (running[hash] or 0) + 1
end
for _, holder in ipairs(request.holding) do
  holding[holder] = true
end
free_holders(identity, request.holders, holding)
for _, list in ipairs(request.lists) do
  for _, job in ipairs(call("LRANGE", list.key, "0", "-1")) do
    local hash = redis.sha1hex(job)
    running[hash] = (running[hash] or 0) - 1
    if running[hash] < 0 then
      give_back_one(list.key, list.queue, job, true)
    end
  end
end
return { 1, problems }
