-- Read the newest jobs on a working list.
-- request  key; most_jobs, give or take a few; most_bytes, of them together; largest, the size up to which the first is read even so
-- Returns  the list's length, then those jobs, newest first
-- uses: base
local request = cjson.decode(ARGV[1])
local length, jobs, bytes = call("LLEN", request.key), {}, 0
while #jobs < math.min(length, request.most_jobs) and bytes < request.most_bytes do
  for _, job in ipairs(call("LRANGE", request.key, whole(#jobs), whole(#jobs + math.min(#jobs, 19)))) do
    bytes = bytes + #job
    if bytes <= (jobs[1] and request.most_bytes or request.largest) then
      jobs[#jobs + 1] = job
    else
      return { length, jobs }
    end
  end
end
return { length, jobs }
