-- Drop some of the withdrawn entries at a queue's front, as a worker would.
-- request  source, a queue or one of its lanes
-- Returns  1 if there may be more
-- uses: withdrawn
local source = cjson.decode(ARGV[1]).source
local key, bytes = source.key, 0
allow_writes_when_full()
for _ = 1, 200 do
  local text = call_if_right_type("LINDEX", key, "-1")
  local member = text and withdrawn_mark(text)
  if not member then
    return 0
  end
  call("RPOP", key)
  if source.lane then
    lanes().left(source, 1)
  end
  call("ZREM", $WITHDRAWN, member)
  bytes = bytes + #text
  if bytes > 1048576 then
    break
  end
end
return 1
