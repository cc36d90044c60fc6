-- uses: admission known_needs peek
-- A fetch admits the jobs whose needs it can work out, which spares each a round trip. The worker checks
-- that against what it works out itself, and asks in the usual way for whatever is wrong or missing.

-- The limit with this job's key in its id, unless Python might spell that key in another way.
local function keyed(pattern, job)
  local values = {}
  for at, parameter in ipairs(pattern.key) do
    local value = type(job.kwargs) == "table" and job.kwargs[parameter.name]
      or type(job.args) == "table" and parameter.position and job.args[parameter.position]
    if not (type(value) == "string" or type(value) == "number" and value % 1 == 0 and math.abs(value) < 1e14) then
      return nil
    end
    values[at] = value
  end
  local key = cjson.encode(pattern.key_is_tuple and values or values[1])
  if #key <= $LONGEST_READABLE_KEY and not string.find(key, "[\\<\128-\255]") then
    return { id = pattern.limit.id .. " " .. key, size = pattern.limit.size, per = pattern.limit.per }
  end
end

local function is_cancelled(job)
  -- uses: cancel_marks
  return cancelled_as(job.jid, job.forkfetch_nonce)
end

local function start_of(text)
  local needs = needs_of(text)
  local job = needs and (needs.limits[1] and peek or peek_past_arguments)(text)
    or string.find(text, '"forkfetch_', -3000, true) and peek(text) -- A tracked job is admitted whatever its name.
  local is_tracked = job and (job.forkfetch_batch or job.forkfetch_nonce)
  needs = needs or is_tracked and type(job.class) == "string" and { name = job.class, limits = {} }
  if not (job and needs) or (job.class or needs.name) ~= needs.name or job.crashes or job.killed_for_timeout
    or type(job.start_by) == "number" and job.start_by < now() or any_cancelled() and is_cancelled(job) then
    return nil
  end
  local woken_by = type(job.waiting_on) == "string" and job.waiting_on
  local own_ttl = type(job.result_ttl) == "number" and job.result_ttl > 0 and job.result_ttl < 1e10 and job.result_ttl
  local start = { -- In one go, since a table that grows is built anew.
    jid = job.jid, name = needs.name, limits = {}, woken_by = woken_by,
    is_first_run = job.is_unedited, record_ttl = own_ttl or needs.result_ttl or is_tracked and 0,
    lane = job.queue_lane and lane_of(text), since = woken_by and not job.unique_lock and tonumber(job.waiting_since),
  }
  for position, pattern in ipairs(needs.limits) do
    start.limits[position] = pattern.limit
    if pattern.key then
      start.limits[position] = keyed(pattern, job)
      if not start.limits[position] then
        return nil
      end
    end
  end
  return start
end

-- A worker runs its jobs one after another, so a later one can use the first one's permits. Not a rate's, though.
local function needs_nothing_more(start, granted)
  for position, limit in ipairs(start.limits) do
    local same = #start.limits == #granted and limit.id == granted[position].id and limit.size == granted[position].size
    if limit.per or not same then
      return false
    end
  end
  return not start.woken_by
end

-- Only the first job takes permits, since the others may have to wait for it. Positions go in `reply`, from 0.
local function admit_fetched(jobs, list, token, reply)
  local admitted, granted = {}, {}
  for at, text in ipairs(jobs) do
    local start = start_of(text)
    if start and at == 1 then
      if admit(start, text, list, list, token, reply) == "go" then
        admitted[1], granted = 0, start.limits
      end
    elseif start and needs_nothing_more(start, granted) then
      admitted[#admitted + 1] = at - 1
      if start.record_ttl then
        mark_running(start, list)
      end
    elseif start then
      break -- The worker will ask for this one, and give up the first one's permits to do so.
    end
  end
  reply.admitted, reply.granted = admitted[1] and admitted, granted[1] and granted
end
