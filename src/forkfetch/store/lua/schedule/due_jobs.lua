-- Read the first jobs that are due.
-- request  key, of a sorted set; most, to return
-- uses: base oldest
local request = cjson.decode(ARGV[1])
return oldest(request.key, now(), request.most)
