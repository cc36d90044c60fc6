-- Return the newest job on a working list to its queue, if it is too large to read. Whoever fetches it judges it.
-- request  source; largest, the size that can be read; guard, without which nothing moves
-- Returns  1 if it moved, else 0; then the problems
-- uses: moves sessions
local request = cjson.decode(ARGV[1])
local list = request.source.key
allow_writes_when_full()
if not allows(request.guard) or #(call("LINDEX", list, "0") or "") <= request.largest then
  return { 0, problems }
end
release_permits(list)
give_back_newest(list, request.source.queue, function(text)
  return envelope_of(text).jid
end)
return { 1, problems }
