-- uses: endings
-- For a caller that does not know the job's lock. That is found from its text, which may be too large to decode.
local function end_by_text(ending, value, text, shown)
  each_digest(text, function(digest)
    local lock = call_if_right_type("HMGET", $LOCK .. digest, "jid", "type")
    if lock and lock[1] == ending.jid and lock[2] ~= "until_expired" then
      ending.unlock = digest
    end
  end)
  end_job(ending, value, shown or text)
end
