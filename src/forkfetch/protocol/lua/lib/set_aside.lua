-- uses: ending_by_text
-- For a job that cannot go where it should. It must neither be lost nor stay in the way of others.

local function end_as_dead(place, text, jid, reason)
  follow(place, text, jid)
  end_by_text({ jid = jid, status = "dead", to = "dead" }, reason, text, abridged(text, 65536))
end

-- Bury it or, if the dead set cannot take it, have it come back in a minute. `take_out` removes it from where it is.
local function set_aside(text, jid, reason, take_out)
  check_right_to_remove()
  local buried, place = try(add_to_set, $DEAD, now(), text)
  local scheduled = not buried and try(add_to_set, $SCHEDULE, now() + 60, text)
  if not (buried or scheduled) then
    add_to_set($RETRY, now() + 60, text)
  end
  take_out(buried and $DEAD or scheduled and $SCHEDULE or $RETRY)
  if buried and jid then
    try(end_as_dead, place, text, jid, reason)
  elseif not buried then
    try(stamp, { kind = "set", key = scheduled and $SCHEDULE or $RETRY }, text, jid)
    try(set_status, jid or "", "scheduled")
  end
  local fate = buried and "was moved to the dead set" or "was put off, as the dead set cannot take it"
  report(remember_bad_job(text, fate .. ": " .. reason))
end

-- The job that was fetched last, which no worker should have to read.
local function set_aside_oversized(list, text, max_bytes)
  local reason = string.format("its payload is %d bytes and the limit is %d. ", #text, max_bytes)
    .. "Pass a reference to the data, or raise App(max_payload_bytes=...)"
  set_aside(text, identify(text).jid, reason, function()
    call("LTRIM", list, "1", "-1")
  end)
end
