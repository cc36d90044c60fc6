-- uses: moves
-- Return a job on a working list to the front of its queue, as it is. If it `may_be_admitted`, it may have a status.
local function give_back_one(list, queue, text, may_be_admitted)
  local source = { kind = "working", key = list, queue = queue, is_recent = true }
  local ok, dropped = true, false
  if any_cancelled() then
    ok, dropped = try(unusual().drop_if_cancelled, source, text)
  end
  if ok and dropped or not ok and not holds(source, text) then
    return
  end
  local place = push(queue, text, true, nil, true)
  local jid = (may_be_admitted or in_use($INDEX, "hash")) and jid_of(text) or nil
  remove(source, text)
  try_or_report("update a lock", stamp, place, text, jid)
  if jid then
    try_or_report("update a status", set_status, jid, place.kind == "queue" and "queued" or "scheduled")
  end
end

-- Return what is left on a working list, in order.
local function give_back(list, queue, may_be_admitted)
  for _ = 1, call("LLEN", list) do
    give_back_one(list, queue, call("LINDEX", list, "0"), may_be_admitted)
  end
end
