-- uses: base
-- A registered master that would get the newest format wrong. Its entry names no format.
local function older_master()
  local entries = call("HGETALL", $REGISTRY)
  for at = 2, #entries, 2 do
    if not string.find(entries[at], '"format":', 1, true) then
      return entries[at - 1]
    end
  end
end

-- Before the first use of what needs the newest format. Returns the older master that stands in the way, if one does.
local function raise_format()
  if call("GET", $FORMAT) ~= $NEWEST_FORMAT then
    local identity = older_master()
    if identity then
      return identity
    end
    call("SET", $FORMAT, $NEWEST_FORMAT)
  end
end

-- The connection turns this into an OlderMaster of errors.py.
local function refusal_for(identity)
  return redis.error_reply("OLDERMASTER " .. identity)
end
