-- uses: admission
-- A fetch admits the jobs whose needs it can work out, which spares each a round trip. The worker checks
-- that against what it works out itself, and asks in the usual way for whatever is wrong or missing.
-- `rules` has a line for each such job: its name and a FetchRule of limits.py, as JSON, with a tab between.
-- JOB_NAME is exchange.lua's.
local MOST_DECODED = 65536

local known_rules = {}
local function rule_for(text, rules)
  local name = #text <= MOST_DECODED and string.match(text, JOB_NAME)
  if name and known_rules[name] == nil then
    local _, last = string.find(rules, "\n" .. name .. "\t", 1, true)
    known_rules[name] = last ~= nil and cjson.decode(string.match(rules, "[^\n]*", last + 1))
  end
  return name and known_rules[name]
end

-- Only to read: what this decoder has rounded is never written back.
local function read(text, rules)
  local rule = rule_for(text, rules)
  if rule then
    local ok, job = pcall(cjson.decode, text)
    if ok and job.class == rule.name and type(job.jid) == "string" and string.find(job.jid, "^[ -~]+$$") then
      return job, rule
    end
  end
end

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

local function start_of(text, rules)
  local job, rule = read(text, rules)
  if not job or job.crashes or job.killed_for_timeout then
    return nil
  end
  local start = { jid = job.jid, name = rule.name, result_ttl = rule.result_ttl, limits = {} }
  if type(job.result_ttl) == "number" and job.result_ttl > 0 and job.result_ttl < 1e10 then
    start.result_ttl = job.result_ttl
  end
  start.woken_by = type(job.waiting_on) == "string" and job.waiting_on
  for position, pattern in ipairs(rule.limits) do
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
local function needs_nothing_more(start, permits)
  for position, limit in ipairs(start.limits) do
    if limit.per or limit.id ~= permits[position] or #start.limits ~= #permits then
      return false
    end
  end
  return not start.woken_by
end

-- Only the first job takes permits, since the others may have to wait for it. Positions go in `reply`, from 0.
local function admit_fetched(jobs, list, rules, token, reply)
  local admitted = {}
  for at, text in ipairs(jobs) do
    local start = start_of(text, rules)
    if start and at == 1 then
      admitted[1] = admit(start, list, token, reply) == "go" and 0 or nil
    elseif start and needs_nothing_more(start, reply.permits or {}) then
      admitted[#admitted + 1] = at - 1
      if start.result_ttl then
        track(start.jid, start.name, start.result_ttl, "running")
      end
    elseif start then
      break -- The worker will ask for this one, and give up the first one's permits to do so.
    end
  end
  reply.admitted = admitted[1] and admitted
end

-- Return what is left on a working list to the front of its queue, in order. A fetch may have admitted it.
local function give_back(list, queue, rules)
  local home = { kind = "queue", key = $QUEUE .. queue }
  redis.call("SADD", $QUEUES, queue)
  for _ = 1, redis.call("LLEN", list) do
    local text = redis.call("LMOVE", list, home.key, "LEFT", "RIGHT")
    local job = read(text, rules)
    stamp(home, text)
    if job then
      set_status(job.jid, "queued")
    end
  end
end
