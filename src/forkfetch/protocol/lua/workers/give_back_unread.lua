-- Return the newest job on a working list to its queue, if it is too large to read. Whoever fetches it judges it.
-- request  source; largest, the size that can be read; guard, without which nothing moves
-- Returns  1 if it moved, else 0; then the problems
-- uses: giving_back sessions
local request = cjson.decode(ARGV[1])
local list = request.source.key
allow_writes_when_full()
local text = allows(request.guard) and call("LINDEX", list, "0") or ""
if #text <= request.largest then
  return { 0, problems }
end
release_permits(list)
give_back_one(list, request.source.queue, text, true)
return { 1, problems }
