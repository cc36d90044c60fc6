-- The fields of a small payload that has a plain jid. Only to read: this decoder rounds big integers.
local function peek(text, most_bytes)
  local ok, job = false, nil
  if #text <= (most_bytes or 65536) then
    ok, job = pcall(cjson.decode, text)
  end
  return ok and type(job) == "table" and type(job.jid) == "string"
    and string.find(job.jid, "^[ -~\128-\255]+$$") and job
end

-- How a payload with a result ends when it is enqueued. No brace comes before the last, so this is no argument.
local AS_ENQUEUED = '^(%x+)","retry":%w+,"created_at":[%d.]+,"enqueued_at":[%d.]+,"result_ttl":([%d.]+)}$$'

-- For a caller that needs no arguments. Most payloads then take no decoding, which is slow.
local function peek_past_arguments(text)
  local _, last = string.find(text, ',"jid":"', -150, true)
  local jid, result_ttl = string.match(text, AS_ENQUEUED, (last or #text) + 1)
  return jid and { jid = jid, result_ttl = tonumber(result_ttl) } or peek(text)
end
