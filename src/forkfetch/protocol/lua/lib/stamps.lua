-- uses: base index
-- Digests are found by searching a payload's text, never by decoding it. Arguments that happen to
-- hold the same text can only keep a lock from the reaper a little longer.
local function each_digest(text, visit)
  local field = 'unique_digest":"'
  local _, last = string.find(text, field, 1, true)
  while last do
    visit(string.sub(text, last + 1, last + 32))
    _, last = string.find(text, field, last, true)
  end
end

-- Tell the reaper that this job moved, and a lock that allows replacing where its job now is.
local function stamp_locks(place, payload)
  each_digest(payload, function(digest)
    call_if_right_type("ZADD", $LOCKS, "XX", exact(now()), digest)
    local lock = call("HMGET", $LOCK .. digest, "jid", "on_conflict")
    if lock[2] == "replace" and string.find(payload, '"jid":"' .. lock[1] .. '"', 1, true) then
      call("HSET", $LOCK .. digest, "place", cjson.encode(place), "payload", payload)
    end
  end)
end

-- Note a job's new place. `jid` may be absent.
local function stamp(place, payload, jid)
  follow(place, payload, jid)
  stamp_locks(place, payload)
end
