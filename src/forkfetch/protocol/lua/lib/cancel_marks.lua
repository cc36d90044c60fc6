-- uses: optional_keys
-- Two kinds of job are cancelled and still in a place. One that is withdrawn has ended, and only its text is left, too
-- deep in a queue to reach. It is marked by its nonce, or else its jid. One that is cancelling may be running.
local WITHDRAWN, CANCELLING = 1, 2

local function mark_of(jid, nonce)
  return type(nonce) == "string" and nonce or jid
end

local function cancelled_as(jid, nonce)
  return in_use($WITHDRAWN, "zset") and call("ZSCORE", $WITHDRAWN, mark_of(jid, nonce)) and WITHDRAWN
    or in_use($CANCELLING, "hash") and call("HEXISTS", $CANCELLING, jid) == 1 and CANCELLING
end
