-- uses: envelopes optional_keys peek
-- The index has each tracked job that is unfinished or dead, by jid: when it last moved, where to, and its text.
-- A fetch does not write to it, so a job that it has in a queue may be on a working list by now.

-- A payload's class, jid, queue and nonce, where they can be found. Only a jid of the caller's needs a full decode.
local function identify(text)
  return peek(text) or string.find(text, '"forkfetch_nonce":', 1, true) and peek(text, #text) or envelope_of(text)
end

local function jid_of(text)
  return (peek_past_arguments(text) or identify(text)).jid
end

local last_place, last_head = {}, nil -- The jobs of one script mostly share a place.
local function index_head(place)
  if place.key ~= last_place.key or place.queue ~= last_place.queue then
    last_place, last_head = place, exact(now()) .. " " .. cjson.encode(place) .. "\n"
  end
  return last_head
end

local function index_job(place, text, jid)
  is_there[$INDEX] = call_if_right_type("HSET", $INDEX, jid, index_head(place) .. text) ~= nil
end

-- Every move but a fetch comes through here, so the reaper knows that it may have missed the job. `jid` may be absent.
local function follow(place, text, jid)
  local is_indexing, has_checkpoints = in_use($INDEX, "hash"), in_use($CHECKPOINTS, "zset")
  jid = (is_indexing or has_checkpoints) and (jid or jid_of(text))
  if jid and is_indexing and call("HEXISTS", $INDEX, jid) == 1 then
    index_job(place, text, jid)
  end
  if jid and has_checkpoints then
    call("ZADD", $CHECKPOINTS, "XX", exact(now()), jid)
  end
end

local function drop_checkpoint(jid)
  if in_use($CHECKPOINTS, "zset") and call("ZREM", $CHECKPOINTS, jid) == 1 then
    call("DEL", $CHECKPOINT .. jid)
  end
end

-- For a job that is in no place any more, not even the dead set.
local function forget_job(jid)
  drop_checkpoint(jid)
  call_if_right_type("HDEL", $INDEX, jid)
end
