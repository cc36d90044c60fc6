-- What an exchange does before its fetch, for all but plain successes. A request is a Request of exchange.py.
local base = require("base")
local call = redis.call
local settling = {}

-- The `worker` has its session's `name`; `runs_in_turn`, if it runs one job at a time; `is_all_done`, if every job on
-- its list has succeeded; `unregister_if_empty`, for a list; and the exchange's `arguments`, with their `first_text`.
local worker, next_text

local function take_text()
  next_text = next_text + 1
  return worker.arguments[next_text - 1]
end

local function answer_asks(asks, reply)
  local admission = require("admission")
  reply.verdicts = {}
  for position, ask in ipairs(asks) do
    local ok, verdict = base.try(admission.answer, worker.name, ask, ask.text)
    reply.verdicts[position] = ok and verdict or { failure = verdict }
    if verdict == "gone" and not worker.runs_in_turn then
      worker.unregister_if_empty(ask.list.key)
    end
  end
  admission.register_holders(worker.name)
end

local function settle(group, reply)
  local list, results = group.list, {}
  for _ = 1, group.done or 0 do
    call("LREM", list.key, "-1", take_text())
  end
  if group.jids then
    for at = 1, #group.jids do -- A job that has been taken from the list is not this worker's to end.
      local result = take_text()
      results[at] = (worker.is_all_done or call("LREM", list.key, "-1", take_text()) == 1) and result
    end
    local endings = require("endings")
    endings.succeed_each(group.jids, group.tokens, results, list.queue)
    if endings.to_wake[1] then
      require("waiters").wake_all()
    end
  end
  for _, move in ipairs(group.moves or {}) do
    reply.answers = reply.answers or {}
    table.insert(reply.answers, require("moves").make(list, move, take_text(), take_text(), take_text()))
  end
  if not worker.runs_in_turn then
    worker.unregister_if_empty(list.key)
  end
end

function settling.carry_out(request, reply, given)
  worker, next_text = given, given.first_text
  for _, ask in ipairs(request.asks or {}) do
    ask.text = take_text()
  end
  for _, refund in ipairs(request.refunds or {}) do
    local limits = require("limits")
    limits.free(worker.name, { refund.holder })
    for _, id in ipairs(refund.rates or {}) do
      limits.free_permit(id, worker.name .. "/" .. refund.holder)
    end
  end
  -- Jobs that run side by side ask first. One that runs in turn needs the permits of the job before it.
  if request.asks and not worker.runs_in_turn then
    answer_asks(request.asks, reply)
  end
  if request.frees then -- Before the moves, so that a job which goes back lands ahead of the waiter woken.
    require("limits").free(worker.name, request.frees)
  end
  for _, group in ipairs(request.settled or {}) do
    settle(group, reply)
  end
  if request.asks and worker.runs_in_turn then
    answer_asks(request.asks, reply)
  end
end

return settling
