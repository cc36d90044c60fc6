-- The fields of a small payload that has a plain jid. Only to read: this decoder rounds big integers.
local function peek(text, most_bytes)
  local ok, job = false, nil
  if #text <= (most_bytes or 65536) then
    ok, job = pcall(cjson.decode, text)
  end
  return ok and type(job) == "table" and type(job.jid) == "string"
    and string.find(job.jid, "^[ -~\128-\255]+$$") and job
end

-- How a payload with a result ends when it is enqueued, or released as a member. Its braces pair up to the last one,
-- so this is no argument.
local AS_ENQUEUED = '^(%x+)","retry":%w+,"created_at":[%d.]+,"enqueued_at":[%d.]+,"result_ttl":([%d.]+)}$$'
local AS_RELEASED =
  '^(%x+)","retry":%w+,"created_at":[%d.]+,"result_ttl":([%d.]+),"forkfetch_batch":{"id":"[^"]*"},"enqueued_at":[%d.]+}$$'

-- For a caller that needs no arguments. Most payloads then take no decoding, which is slow.
local function peek_past_arguments(text)
  local _, last = string.find(text, ',"jid":"', -220, true)
  local shape = last and string.find(text, '},"enqueued_at"', -40, true) and AS_RELEASED or AS_ENQUEUED
  local jid, result_ttl = string.match(text, shape, (last or #text) + 1)
  return jid and { jid = jid, result_ttl = tonumber(result_ttl), is_unedited = true } or peek(text)
end
