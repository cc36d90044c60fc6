-- uses: places
-- Taking a job from its place without a walk along a long queue.
local LONG_QUEUE = 1000 -- In a longer one, a job is looked for only near the ends.

local function is_long(queue)
  return (call_if_right_type("LLEN", queue.key) or 0) > LONG_QUEUE
end

local function take_from(place, text)
  if place.kind == "queue" and is_long(place) then
    place.from_front = call("LPOS", place.key, text, "RANK", "-1", "MAXLEN", "100")
    if not (place.from_front or call("LPOS", place.key, text, "MAXLEN", "100")) then
      return false
    end
  elseif place.kind == "queue" then
    place.from_front = call_if_right_type("LPOS", place.key, text, "RANK", "-1")
    if not place.from_front then
      return false
    end
  end
  return remove(place, text)
end
