-- Say which endings of an app's jobs need a notice, for those who end one without having the app.
-- request  heard, a Heard of notices.py or "" for each job's name
-- uses: base
allow_writes_when_full()
for name, heard in pairs(cjson.decode(ARGV[1]).heard) do
  if heard == "" then
    call_if_right_type("HDEL", $HEARD, name)
  else
    call_if_right_type("HSET", $HEARD, name, heard)
  end
end
return 1
