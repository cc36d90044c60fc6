-- The running jobs of one master that are to be stopped. It also drops the marks of untracked ones that have succeeded.
-- request    lists, the prefix of that master's working lists
-- ARGV[2..]  the jids that the last look did not find on their lists
-- Returns    each one's jid, then its working list
-- uses: base
local prefix, found, exists = cjson.decode(ARGV[1]).lists, {}, {}
local function unmark(jid)
  if call_if_right_type("HEXISTS", $INDEX, jid) ~= 1 then -- A tracked job's ending does this.
    call("HDEL", $CANCELLING, jid)
  end
end

for at = 2, #ARGV do
  unmark(ARGV[at])
end
local marks = call("HGETALL", $CANCELLING)
for at = 1, #marks, 2 do
  local jid, list = marks[at], marks[at + 1]
  exists[list] = exists[list] or call("EXISTS", list)
  if exists[list] == 0 then
    unmark(jid)
  elseif string.sub(list, 1, #prefix) == prefix then
    found[#found + 1] = { jid, list }
  end
end
return found
