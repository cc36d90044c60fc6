-- Letting a job on a working list start. It takes all of its permits or none, and its record then says that it runs.
local base, payloads, records = require("base"), require("payloads"), require("records")
local call = base.call
local admission = {}

local NOT_ADMITTED, ADMITTED, ADMITTED_WITH_PERMITS = "n", "y", "p"

-- A holder has the `name` that its permits bear. `held` is a jid and then its limits' ids.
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

-- Among waiters that take turns, room is not for whoever asks first. Or a stream of newcomers would get each opening,
-- and so would the stream of waiters that another of their limits wakes while this one is full.
local function is_out_of_turn(id, lane, needs)
  local next_lane = call("ZRANGE", $WAITING_TURNS .. id, "0", "0")[1]
  if not next_lane then
    return false
  end
  local lanes = require("lanes")
  local lead = lanes.priority(next_lane) - lanes.priority(lane)
  if lead ~= 0 or not (needs and needs.woken_by) then
    return lead >= 0
  end
  local oldest = call("ZRANGE", require("places").waiters(id, lane).key, "0", "0", "WITHSCORES")[2]
  return oldest and needs.since and tonumber(oldest) < needs.since
end

-- Returns "go", "again", or the position (from 0) of a limit to wait on and whether that is full.
-- `needs` is given for a job that asks.
local function take_permits(wanted, lane, holder, needs)
  local limits = require("limits")
  for position = 1, #wanted do -- Were a limit's room freed and taken in one step, no waiter elsewhere could get it.
    if limits.has_woken[wanted[position].id] then
      return "again"
    end
  end
  for position = 1, #wanted do
    local limit = wanted[position]
    if not holder.has[limit.id] then
      local is_full = limits.room(limit) == 0
      if is_full or limits.has_waiters(limit.id) and is_out_of_turn(limit.id, lane, needs) then
        return position - 1, is_full
      end
    elseif limit.size < holder.has[limit.id] then -- Jobs that share a limit's name may give it different sizes.
      return "again"
    end
  end
  for position = 1, #wanted do
    local limit = wanted[position]
    if not holder.has[limit.id] then
      if not limit.per then
        holder.held[#holder.held + 1], holder.has[limit.id] = limit.id, limit.size
      end
      limits.take_permit(limit, holder.name)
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
  local verdict, is_full = take_permits(needs.limits, job.lane, holder, needs)
  if verdict ~= "go" then
    return verdict, is_full
  end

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

-- Whether the room that a job was woken for has been taken, by that job or by another.
local function is_room_taken(needs, verdict, is_full)
  for position, limit in ipairs(needs.limits) do
    if limit.id == needs.woken_by and (verdict == "go" or is_full and verdict == position - 1) then
      return true
    end
  end
end

-- A job asks to start. `ask` is an Ask of exchange.py. Returns a Verdict, or the position of a limit to wait on.
function admission.answer(session, ask, text)
  local list, needs = ask.list, ask.needs
  list.newest_first = true
  if not require("places").holds(list, text) then
    return "gone"
  end
  local verdict, is_full = judge(list, text, needs, new_holder(session, ask.holder, needs.jid))
  if needs.woken_by and verdict ~= "again" and not is_room_taken(needs, verdict, is_full) then
    require("limits").wake(needs.woken_by, 1)
  end
  return verdict
end

local function has_rate(limits)
  for _, limit in ipairs(limits) do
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
  return not is_too_early and select(2, base.try(take_permits, job.limits, job.lane, holder)) == "go"
end

-- Admit the jobs of a fetch by their headers, which spares each a round trip. Returns a letter for each job.
function admission.admit_fetched(session, number, list, texts, run_in_turn)
  local jids, tokens, record_at, limited = {}, {}, {}, {}
  for position = 1, #texts do
    local token, jid, lane, flags, limits = payloads.parts_in_place(texts[position])
    if token and (flags == "" or not string.find(flags, "?", 1, true)) then
      if token ~= "" then
        local at = #jids + 1
        jids[at], tokens[at], record_at[position] = jid, token, at
      end
      limited[position] = limits ~= "" and { jid = jid, lane = lane, limits = payloads.limits(limits) } or nil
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
