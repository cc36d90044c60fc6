-- The fields of a small payload that has a plain jid. Only to read: this decoder rounds big integers.
local function peek(text)
  local ok, job = false, nil
  if #text <= 65536 then
    ok, job = pcall(cjson.decode, text)
  end
  return ok and type(job) == "table" and type(job.jid) == "string" and string.find(job.jid, "^[ -~]+$$") and job
end
