-- Whether any of these queues has a job and is not paused.
-- ARGV[2..]  the queues' names
-- Returns    1, or nil
-- uses: base
local STEP = 1000
for first = 2, #ARGV, STEP do
  local keys = {}
  for at = first, math.min(first + STEP - 1, #ARGV) do
    keys[#keys + 1] = $QUEUE .. ARGV[at]
  end
  if call("EXISTS", unpack(keys)) > 0 then -- So an idle look is one command.
    for step, key in ipairs(keys) do
      local has_job = (call_if_right_type("LLEN", key) or 0) > 0
      if has_job and call_if_right_type("SISMEMBER", $PAUSED, ARGV[first + step - 1]) ~= 1 then
        return 1
      end
    end
  end
end
return false
