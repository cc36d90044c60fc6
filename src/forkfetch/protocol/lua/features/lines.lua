-- Whose turn it is under a limit. A limit has a line for each queue, which is that queue's waiters and tickets.
-- Room is kept for a waiter that has been woken. A line that leaves room unused for long is late, as when its queue has
-- no master or no free worker, and the other lines then pass it.
local base, payloads, places = require("base"), require("payloads"), require("places")
local lanes, tickets = require("lanes"), require("tickets")
local call, call_if_right_type, exact, whole = base.call, base.call_if_right_type, base.exact, base.whole
local lines = {}

lines.PATIENCE = 0.5 -- In seconds, before a line is late.
lines.MOST_PASSING = 100

-- A line has its `queue`, its `name` in keys and, while room is kept for it, the time that it has been `awaited_since`.
function lines.of(id)
  local listed, found = call("ZRANGE", $WAITING_QUEUES .. id, "0", "-1", "WITHSCORES"), {}
  for at = 1, #listed, 2 do
    local queue, since = listed[at], tonumber(listed[at + 1])
    local line = { limit = id, queue = queue, name = base.line(id, queue), awaited_since = since > 0 and since }
    line.is_late = line.awaited_since and since + lines.PATIENCE <= base.now()
      or #listed > 2 and call_if_right_type("SISMEMBER", $PAUSED, queue) == 1
    found[#found + 1] = line
  end
  return found
end

-- The limit's record has its size, since whoever frees a permit does not know that.
function lines.open(limit, queue, sets_size, look_at)
  tickets.note_line()
  if sets_size or call("EXISTS", $LIMIT .. limit.id) == 0 then
    lines.set_size(limit)
  end
  call("ZADD", $LIMITS, "LT", exact(look_at), limit.id)
  call("ZADD", $WAITING_QUEUES .. limit.id, "NX", "0", queue)
  return base.line(limit.id, queue)
end

function lines.set_size(limit)
  call("HSET", $LIMIT .. limit.id, "size", whole(limit.size), "per", limit.per and exact(limit.per) or "")
end

function lines.has_waiters(line)
  return call("EXISTS", $WAITING .. line.name, $WAITING_TURNS .. line.name) > 0
end

local function has_waiters_from(line, priority)
  local next_lane = call("ZRANGE", $WAITING_TURNS .. line.name, "0", "0")[1]
  return next_lane and lanes.priority(next_lane) >= priority
    or priority <= 0 and call("EXISTS", $WAITING .. line.name) == 1
end

-- Whether the `free` room is for others than this job, which has a `queue`, a `lane`, a `since` and `was_woken`.
-- One that was woken, by any of its limits, yields only to a higher priority and to the older jobs of its own lane.
-- Otherwise two jobs could each keep the room of one limit from the other.
function lines.is_out_of_turn(id, free, job)
  local older = call("ZCOUNT", places.waiters(id, job.lane, job.queue).key, "-inf", "(" .. exact(job.since))
  if older >= free or older + tickets.count_older(base.line(id, job.queue), job.lane, job.since) >= free then
    return true
  end
  local least = lanes.priority(job.lane) + (job.was_woken and 1 or 0)
  for _, line in ipairs(lines.of(id)) do
    if line.queue == job.queue or not line.is_late then
      free = free - tickets.count_woken(line.name, least)
      if free <= 0 or has_waiters_from(line, least) then
        return true
      end
    end
  end
  return false
end

-- A waiter has its `line`, its `place` among the waiters, its `text`, and its score, `since`.
local function waiter_at(line, lane, rank)
  local place = places.waiters(line.limit, lane, line.queue)
  local found = call("ZRANGE", place.key, whole(rank), whole(rank), "WITHSCORES")
  return found[1] and { line = line, place = place, text = places.read_entry(place, found[1]), since = found[2] + 0 }
end

-- The waiters that have been chosen are still in their lanes, and `line.chosen` says how many of each lane.
local function next_waiter(line)
  local turns = $WAITING_TURNS .. line.name
  if not line.chosen then
    line.chosen, line.has_lanes = {}, call("EXISTS", turns) == 1
    if line.has_lanes and call("EXISTS", $WAITING .. line.name) == 1 then
      lanes.join_plain_lane(turns)
    end
  end
  while line.next == nil do
    local lane = line.has_lanes and call("ZRANGE", turns, "0", "0")[1]
    line.next = waiter_at(line, lane or $PLAIN_LANE, line.chosen[lane or $PLAIN_LANE] or 0)
    if not lane then
      line.next = line.next or false
    elseif not line.next then -- Its waiters have been removed.
      call("ZREM", turns, lane)
    end
  end
  return line.next
end

local function take_turn(line)
  local waiter, turns = line.next, $WAITING_TURNS .. line.name
  local lane = waiter.place.lane or $PLAIN_LANE
  line.chosen[lane], line.next, line.woken_now = (line.chosen[lane] or 0) + 1, nil, (line.woken_now or 0) + 1
  if line.has_lanes and call("ZREM", turns, lane) == 1 and call("ZCARD", waiter.place.key) > line.chosen[lane] then
    lanes.join_turns(turns, lane)
  end
  base.spend(waiter.text)
  base.budget = base.budget - (line.chosen[lane] == 1 and 1 or 0) -- Its lane in the queue may have to be put in order.
  return waiter
end

local function first_waited(waiter)
  waiter.waited_at = waiter.waited_at or payloads.describe(waiter.text).waited_at or waiter.since
  return waiter.waited_at
end

local function goes_before(one, other)
  local lead = lanes.priority(one.place.lane) - lanes.priority(other.place.lane)
  if one.line.is_late ~= other.line.is_late then
    return other.line.is_late
  end
  return lead > 0 or lead == 0 and first_waited(one) < first_waited(other)
end

-- How much of the room is kept for jobs that this waiter must not pass.
local function room_kept(all, waiter, overbooks)
  local priority, kept = lanes.priority(waiter.place.lane), 0
  for _, line in ipairs(all) do
    if line == waiter.line or not line.is_late then
      line.kept = line.kept or {}
      line.kept[priority] = line.kept[priority] or line.woken > 0 and tickets.count_woken(line.name, priority) or 0
      kept = kept + (line.woken_now or 0) + (overbooks and line.is_late and 0 or line.kept[priority])
    end
  end
  return kept
end

-- Up to `most` waiters for the `free` room; then whether more might fit. Each line must have its count of `woken`.
-- Those of a late line may only be waiting for their lanes' turns in the queue, so with `overbooks` other lanes follow.
function lines.choose(all, free, most, overbooks)
  local chosen = {}
  while base.budget > 1 do
    local best
    for _, line in ipairs(all) do
      local waiter = not line.is_passed and next_waiter(line)
      best = waiter and (not best or goes_before(waiter, best)) and waiter or best
    end
    if not best then
      return chosen, false
    end
    local line, lane = best.line, best.place.lane
    local left = free - room_kept(all, best, overbooks)
    local has_turn = tickets.count_older(line.name, lane, best.since) + (line.chosen[lane or $PLAIN_LANE] or 0) < free
    if left > 0 and has_turn then
      chosen[#chosen + 1] = take_turn(line)
      if #chosen == most or left == 1 and not line.is_late then
        return chosen, left > 1 or #all > 1 and line.is_late
      end
    elseif line.is_late then
      line.is_passed, line.wants_more = true, has_turn and line.has_lanes
    else
      return chosen, false
    end
  end
  return chosen, true
end

local function return_to_queue(waiter, queue, at_front)
  local records = require("records")
  tickets.issue(waiter.line.name, queue.lane, waiter.text, waiter.since, true)
  local place = places.push(queue, waiter.text, at_front)
  places.remove(waiter.place, waiter.text)
  local record = records.of(payloads.header(waiter.text) or payloads.job(waiter.text))
  if record then
    records.move(record, place)
  end
end

-- The `count` jobs that were just put at this lane's front change places with the older jobs right behind them.
-- Those were woken earlier or given back, and a stream of later ones would otherwise keep them from the workers.
local function let_older_pass(key, count, oldest)
  local passing = 0
  while passing < lines.MOST_PASSING and base.budget > -lines.MOST_PASSING do
    local text = call_if_right_type("LINDEX", key, whole(-1 - count - passing))
    if not text or (tickets.standing(text) or math.huge) >= oldest then
      break
    end
    passing = passing + 1
    base.spend(text)
  end
  if passing > 0 then
    local front = call("LRANGE", key, whole(-count - passing), "-1")
    call("LTRIM", key, "0", whole(-1 - count - passing))
    for at = 1, passing do
      front[#front + 1] = front[at]
    end
    call("RPUSH", key, unpack(front, passing + 1))
  end
end

-- Wake waiters: to the front of their lanes in their queues, but behind any older jobs there.
function lines.return_in_order(chosen)
  local groups, by_key = {}, {}
  for _, waiter in ipairs(chosen) do
    if not by_key[waiter.place.key] then
      groups[#groups + 1] = {}
      by_key[waiter.place.key] = groups[#groups]
    end
    table.insert(by_key[waiter.place.key], waiter)
  end
  for _, group in ipairs(groups) do
    local queue, oldest = places.queue(group[1].place.queue, group[1].place.lane), group[1].since
    local last = call_if_right_type("LINDEX", queue.key, "0")
    local since, woken_by
    if last then
      since, woken_by = tickets.standing(last)
    end
    local are_newest = woken_by and since and since < oldest
    for at = 1, #group do
      return_to_queue(group[are_newest and at or #group + 1 - at], queue, not are_newest)
    end
    if last and not are_newest then
      let_older_pass(queue.key, #group, oldest)
    end
  end
end

-- `scan` has the lanes that are left of a page of them, and the cursor of the next page.
local function go_to_next_lane(line, scan)
  table.remove(scan.lanes)
  scan.score_text = nil
  while not scan.lanes[1] and scan.cursor ~= "0" do
    local page = call("ZSCAN", $WAITING_TURNS .. line.name, scan.cursor or "0", "COUNT", "20")
    scan.cursor = page[1]
    for at = 1, #page[2], 2 do
      scan.lanes[#scan.lanes + 1] = page[2][at] ~= $PLAIN_LANE and page[2][at] or nil
    end
  end
end

-- Wake some waiters, room or none, to be judged anew. Those that still do not fit come back with their old score, which
-- is behind the cursor. No more are out at once than can be kept in order. Returns whether the line has more.
function lines.recheck(line, scan)
  local chosen, most = {}, lines.MOST_PASSING - tickets.count_woken(line.name)
  scan.lanes = scan.lanes or { $PLAIN_LANE }
  local rank
  while scan.lanes[1] and #chosen < most and base.budget > 0 do
    local lane = scan.lanes[#scan.lanes]
    rank = rank or call("ZCOUNT", places.waiters(line.limit, lane, line.queue).key, "-inf", scan.score_text or "-inf")
    local waiter = waiter_at(line, lane, rank)
    if waiter then
      chosen[#chosen + 1], scan.score_text, rank = waiter, exact(waiter.since), rank + 1
      base.spend(waiter.text)
    else
      lines.return_in_order(chosen) -- A scan may give a lane twice.
      most, chosen, rank = most - #chosen, {}, nil
      go_to_next_lane(line, scan)
      base.spend("")
    end
  end
  lines.return_in_order(chosen)
  return scan.lanes[1] ~= nil
end

return lines
