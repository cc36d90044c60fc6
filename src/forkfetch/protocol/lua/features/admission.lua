-- Letting a job on a working list start. It takes all of its permits or none, and its record then says that it runs.
local base, payloads, records = require("base"), require("payloads"), require("records")
local call = base.call
local admission = {}

local NOT_ADMITTED, ADMITTED, ADMITTED_WITH_PERMITS = "n", "y", "p"

-- A holder has the `name` that its permits bear. `held` is a jid and then its limits' ids, those of size one first.
-- `has` gives, by those ids, the size of the limit when the holder took its permit.
local new_holders = {}
local function new_holder(session, serial, jid)
  local holder = { serial = serial, name = session .. "/" .. serial, held = { jid }, has = {} }
  new_holders[#new_holders + 1] = holder
  return holder
end

-- Call this before the script ends, since a permit is found by its holder.
function admission.register_holders(session)
  local fields = {}
  for _, holder in ipairs(new_holders) do
    if holder.held[2] then
      fields[#fields + 1], fields[#fields + 2] = holder.serial, cjson.encode(holder.held)
    end
  end
  if fields[1] then
    call("HSET", $HOLDERS .. session, unpack(fields))
  end
  new_holders = {}
end

local limits -- Opened by the first job that needs it.

-- Returns "go", or the position (from 0) of a limit that is in the way.
-- A job has its `queue`, `lane` and `text`. A debounced one is placed by when it is `overdue_at`, if that is earlier.
local function take_permits(wanted, job, holder)
  limits = limits or require("limits")
  local has_line = limits.may_have_lines() and {}
  for position = 1, #wanted do
    local limit = wanted[position]
    local free = not holder.has[limit.id] and limits.room(limit)
    local is_lined = has_line and free ~= 0 and limits.has_line(limit.id)
    if is_lined then
      has_line[position], job.was_in_line = true, true
    end
    if not free then -- Jobs that share a limit's name may give it different sizes.
      if is_lined or limit.size < holder.has[limit.id] then
        return position - 1
      end
    elseif free == 0 then
      return position - 1
    elseif is_lined then
      local since, woken_by = require("tickets").standing(job.text)
      job.since, job.was_woken = math.min(since or base.now(), job.overdue_at or math.huge), woken_by
      if require("lines").is_out_of_turn(limit.id, free, job) then
        return position - 1
      end
    end
  end
  for position = 1, #wanted do
    local limit = wanted[position]
    if not holder.has[limit.id] then
      if not limit.per then
        table.insert(holder.held, limit.size == 1 and 2 or #holder.held + 1, limit.id)
        holder.has[limit.id] = limit.size
      end
      limits.take_permit(limit, holder.name)
    end
    if has_line and has_line[position] then
      require("lines").set_size(limit)
    end
  end
  return "go"
end

local function judge(list, text, needs, holder)
  local job = payloads.header(text) or { token = "", jid = needs.jid, name = needs.name }
  local record, moves = records.of(job), require("moves")
  if moves.drop_if_ended(list, text, job, record, true) then
    moves.drop_ended_at_front(require("places").queue(list.queue, job.lane))
    require("waiters").wake_all()
    return "gone"
  end
  local locker = needs.claim and require("locks").owner(needs.claim.lock.unique_digest)
  if locker and locker ~= job.jid then
    return "locked"
  end
  job.queue, job.text, job.overdue_at = list.queue, text, tonumber(record and records.details(record).overdue_at or "")
  local verdict = take_permits(needs.limits, job, holder)
  if verdict ~= "go" then
    return verdict
  end
  require("places").give_up_tickets(list.queue, text)

  record = record or needs.record and records.adopt(job, text, list, needs.record)
  if record then
    records.move(record, list)
    if needs.record and needs.record.ttl and not records.details(record).ttl then -- Its producer did not know of it.
      records.change(record, { ttl = needs.record.ttl })
    end
    if records.details(record).overdue_at then -- A call that replaces a retry of this run begins a new burst.
      records.change(record, { overdue_at = false })
    end
    if needs.claim and not locker then
      require("locks").take(needs.claim, job.jid)
    end
  end
  if needs.unlock then
    require("locks").free(needs.unlock, job.jid)
  end
  return "go"
end

-- A job asks to start. `ask` is an Ask of exchange.py. Returns a Verdict, or the position of a limit to wait on.
function admission.answer(session, ask, text)
  local list, needs = ask.list, ask.needs
  list.newest_first = true
  if not require("places").holds(list, text) then
    return "gone"
  end
  return judge(list, text, needs, new_holder(session, ask.holder, needs.jid))
end

local function has_rate(wanted)
  for _, limit in ipairs(wanted) do
    if limit.per then
      return true
    end
  end
end

-- Jobs that run one after another share a holder. A rate counts starts, so only the first of those can use one.
local shared_holder
local function take_permits_at_fetch(session, number, position, job, run_in_turn)
  local holder = shared_holder or new_holder(session, number .. "." .. (run_in_turn and 0 or position - 1), job.jid)
  shared_holder = run_in_turn and holder
  local is_too_early = run_in_turn and position > 1 and has_rate(job.limits)
  return not is_too_early and select(2, base.try(take_permits, job.limits, job, holder)) == "go"
end

-- Admit the jobs of a fetch by their headers, which spares each a round trip. Returns a letter for each job.
function admission.admit_fetched(session, number, list, texts, run_in_turn)
  local jids, tokens, record_at, limited, must_ask = {}, {}, {}, {}, {}
  for position = 1, #texts do
    local token, jid, lane, flags, written = payloads.parts_in_place(texts[position])
    if token and flags ~= "" and string.find(flags, "?", 1, true) then
      must_ask[position] = true
    elseif token then
      if token ~= "" then
        local at = #jids + 1
        jids[at], tokens[at], record_at[position] = jid, token, at
      end
      limited[position] = written ~= ""
        and { jid = jid, queue = list.queue, lane = lane, text = texts[position], limits = payloads.limits(written) }
    end
  end

  local first_lines, letters = records.first_lines(jids, tokens), {}
  for position = 1, #texts do
    local at, job = record_at[position], limited[position]
    local is_admitted = at and first_lines[at] or not at and job
    if is_admitted and job then -- A worker frees a shared holder's permits before any job that has none of them.
      is_admitted = (not run_in_turn or position == 1 or letters[position - 1] == ADMITTED_WITH_PERMITS)
        and take_permits_at_fetch(session, number, position, job, run_in_turn)
    end
    if not is_admitted and (job or must_ask[position]) then
      base.try(require("tickets").put_off_checks, list.queue, texts[position])
    end
    if job and not is_admitted then
      base.try(require("limits").keep_place, job.limits, job.queue, job.lane, job.text)
    elseif job and job.was_in_line then
      require("tickets").give_up(job.queue, job.text)
    end
    letters[position] = not is_admitted and NOT_ADMITTED or job and ADMITTED_WITH_PERMITS or ADMITTED
    if at and not is_admitted then
      first_lines[at] = false
    end
  end
  admission.register_holders(session)
  records.move_fetched(jids, first_lines, list)
  return table.concat(letters)
end

return admission
