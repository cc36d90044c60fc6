-- Say which endings of an app's jobs need a notice, for those who end one without having the app.
-- request  heard, a Heard of notices.py or "" for each job's name
-- Returns  1, or 0 if it has to be said again: nothing is heard less while a master that has hooks is registered
-- uses: base
allow_writes_when_full()
local has_hooks, is_done = string.find(table.concat(call("HGETALL", $REGISTRY)), '"hears_all":true', 1, true), 1
for name, heard in pairs(cjson.decode(ARGV[1]).heard) do
  if has_hooks and heard ~= "all" and call_if_right_type("HGET", $HEARD, name) == "all" then
    is_done = 0
  elseif heard == "" then
    call_if_right_type("HDEL", $HEARD, name)
  else
    call_if_right_type("HSET", $HEARD, name, heard)
  end
end
return is_done
