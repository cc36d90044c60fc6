-- The job that has been longest on each of these lists. It stops early once it has read 64 times `most_bytes`.
-- request    most_bytes, above which a job is abridged
-- ARGV[2..]  the lists
-- Returns    for the first few lists, at least one: its length, that job or nil, and the job's true size
-- uses: base envelopes
local most_bytes, found, bytes = cjson.decode(ARGV[1]).most_bytes, {}, 0
for at = 2, #ARGV do
  local length = call_if_right_type("LLEN", ARGV[at]) or 0
  local job = length > 0 and call("LINDEX", ARGV[at], "-1")
  local size = job and #job or 0
  found[at - 1], bytes = { length, job and abridged(job, most_bytes), size }, bytes + size
  if bytes > 64 * most_bytes then
    break
  end
end
return found
