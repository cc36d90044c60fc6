-- Add a sample to the history, once however often it is sent. A full Redis refuses this.
-- request    identity; number, which is larger than that of any sample before it; kind; levels; age, in seconds; names
-- ARGV[2..]  each name's cell
-- uses: history
local request = cjson.decode(ARGV[1])
local key, cells = $HISTORY_WRITTEN .. request.identity, {}
if tonumber(call("GET", key) or 0) >= request.number then
  return
end
call("SET", key, whole(request.number), "EX", whole($LONGEST_UNWRITTEN))
for at = 2, #ARGV do
  cells[at - 1] = cmsgpack.unpack(ARGV[at])
end
add_to_history(request.kind, request.levels, now() - request.age, request.names, cells)
