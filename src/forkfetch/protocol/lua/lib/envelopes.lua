-- A few fields of a payload that is too large to decode or to send. They are found by searching its text.

-- Where forkfetch writes them: straight after the arguments, in this order.
local function own_envelope(text)
  local last = 0
  for _ = 1, 1000 do
    last = select(2, string.find(text, ',"jid":"', last + 1, true))
    if not last then
      break
    end
    local around = string.sub(text, math.max(last - 300, 1), last + 200)
    local found = string.match(around, '%],("queue":"[^"]*","jid":"%x+",[^%[{]-"created_at":[^%[{]*)')
    if found then
      return found
    end
  end
  return ""
end

-- Each is nil if it was not found. Other producers write them before the arguments, or after the last list.
local function envelope_of(text)
  local head, tail = string.match(string.sub(text, 1, 1024), '^(.-)"args"'), string.sub(text, -1024)
  local fields = own_envelope(text) .. (head or "") .. (string.match(tail, "^.*%](.*)") or "")
  local envelope = { enqueued_at = string.match(fields, '"enqueued_at":%s*(%d+%.?%d*)') }
  for _, name in ipairs({ "class", "jid", "queue" }) do
    envelope[name] = string.match(fields, '"' .. name .. '":%s*"([^"\\%c]+)"')
  end
  return envelope
end

-- The payload itself or, if it is over `most_bytes`, a small one with the same name, jid, queue and time.
local function abridged(text, most_bytes)
  if #text <= most_bytes then
    return text
  end
  local job = envelope_of(text)
  local shape = '{"class":"%s","jid":"%s","queue":"%s","enqueued_at":%s,"args":["(too large to show)"]}'
  return string.format(shape, job.class or "?", job.jid or "?", job.queue or "default", job.enqueued_at or "null")
end
