-- Read some of a batch's results, in order.
-- request  id; first, the position to start at
-- Returns  the position to go on from, or nil at the end; the results. Nil if there is no such batch
-- uses: releasing
local request = cjson.decode(ARGV[1])
local token, positions = unpack(call("HMGET", $BATCH .. request.id, "token", "positions"))
if not token then
  return false
end
local position, found, bytes = request.first, {}, 0
local last = math.min(positions + 0, position - position % RESULTS_PER_KEY + RESULTS_PER_KEY)
local key = results_key(token, position)
position = call("EXISTS", key) == 1 and position or last
while position < last and bytes < 1048576 do
  local fields = {}
  for at = 1, math.min(bytes < 4096 * #found and #found or 1, 20, last - position) do -- Large ones go one by one.
    fields[at] = whole(position + at - 1)
  end
  for _, result in ipairs(call("HMGET", key, unpack(fields))) do
    if result then
      found[#found + 1], bytes = result, bytes + #result
    end
  end
  position = position + #fields
end
return { position < positions + 0 and position, found }
