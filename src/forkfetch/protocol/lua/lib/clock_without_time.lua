-- Some hosted servers refuse TIME in a script. A key that expires at a known moment tells the time to the millisecond.
local function time_by_expiry(refusal)
  if not (string.find(refusal, "nknown") or string.find(refusal, "not allowed") or string.find(refusal, "upported")) then
    error(refusal, 2) -- Such as a missing right, which can be given.
  end
  local end_text = "7258118400000" -- The year 2200.
  local left = call("PTTL", $CLOCK)
  if left < 0 then
    call("SET", $CLOCK, "", "PXAT", end_text)
    left = call("PTTL", $CLOCK)
  end
  return (end_text - left) / 1000
end
