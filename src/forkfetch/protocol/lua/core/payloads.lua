-- Reading a payload. Nothing here is written back, since cjson rounds big integers.
local payloads = {}

local PARTS = '(%x*)|([^|"\\]*)|([^|"\\]*)|([^|"\\]*)|([^"\\]*)'
local IN_PLACE = '^{"class":"([^"\\]*)","forkfetch":"' .. PARTS .. '"'
local LARGEST_DECODED = 65536
local find, match = string.find, string.match

local function character(digits)
  return string.char(tonumber(digits, 16))
end

local function unquoted(text)
  return find(text, "%", 1, true) and string.gsub(text, "%%(%x%x)", character) or text
end

local function decoded(text)
  local ok, fields = pcall(cjson.decode, text)
  return ok and type(fields) == "table" and fields or {}
end

local function string_or_nil(value)
  return type(value) == "string" and value or nil
end

local function read_parts(name, token, jid, lane, flags, limits)
  if token then
    lane = lane ~= "" and lane ~= $PLAIN_LANE and match(lane, "^%-?%d%d?%d?:[%w%%._~-]*$$") or nil
    return token, unquoted(jid), lane, flags, limits, name
  end
end

local function job_from(token, jid, lane, flags, limits, name)
  return token and { name = name, token = token, jid = jid, lane = lane, flags = flags, limits = limits }
end

-- The parts of a payload's header and then its name, if the header is where header.py writes it. `limits` is text.
function payloads.parts_in_place(text)
  return read_parts(match(text, IN_PLACE))
end

function payloads.header_in_place(text)
  return job_from(payloads.parts_in_place(text))
end

-- The same, wherever another program has moved the header to. Nil for a plain job.
function payloads.header(text)
  local job = payloads.header_in_place(text)
  if job or not string.find(text, 'forkfetch":', 1, true) then
    return job
  end
  local fields = decoded(text)
  local header = string_or_nil(fields.forkfetch) or ""
  return job_from(read_parts(string_or_nil(fields.class), match(header, "^" .. PARTS .. "$$")))
end

-- Each limit has an `id` and a `size`, and a rate also has `per`.
function payloads.limits(text)
  local limits = {}
  for size, per, id in string.gmatch(text, "(%d+),([^,]*),([^;]*)") do
    limits[#limits + 1] = { id = unquoted(id), size = tonumber(size), per = per ~= "" and tonumber(per) or nil }
  end
  return limits
end

-- Decoding a large payload would hold Redis. Producers write the small fields before the arguments or after them.
local function outer_fields(text)
  local head, tail = string.match(string.sub(text, 1, 4096), '^(.-)"args"'), string.sub(text, -1024)
  local outer, fields = (head or "") .. (string.match(tail, "^.*%](.*)") or ""), {}
  for _, name in ipairs({ "class", "jid", "queue" }) do
    fields[name] = string.match(outer, '"' .. name .. '":%s*"([^"\\%c]+)"')
  end
  fields.enqueued_at = string.match(outer, '"enqueued_at":%s*(%d+%.?%d*)')
  for _, name in ipairs({ "waiting_since", "waited_at" }) do -- A limit's id, which is among these, may have a bracket.
    fields[name] = string.match(tail, '^.*"' .. name .. '":(%d+%.?%d*)')
  end
  fields.waiting_on = decoded("[" .. (string.match(tail, '^.*"waiting_on":(".-[^\\]")') or "") .. "]")[1]
  return fields
end

-- The fields that say what a job is. Any of them may be nil.
function payloads.describe(text)
  local fields = #text <= LARGEST_DECODED and decoded(text) or {}
  fields = next(fields) and fields or outer_fields(text)
  return { name = string_or_nil(fields.class), jid = string_or_nil(fields.jid), queue = string_or_nil(fields.queue),
    enqueued_at = tonumber(fields.enqueued_at or ""), waiting_since = tonumber(fields.waiting_since or ""),
    waited_at = tonumber(fields.waited_at or ""), waiting_on = string_or_nil(fields.waiting_on) }
end

-- As `header`, but a plain job is decoded, and has an empty token.
function payloads.job(text)
  local job = payloads.header(text) or payloads.describe(text)
  job.token = job.token or ""
  return job
end

-- The payload itself or, if it is over `most_bytes`, a small one with the same name, jid, queue and time.
function payloads.abridged(text, most_bytes)
  if #text <= most_bytes then
    return text
  end
  local job = payloads.describe(text)
  local shape = '{"class":%s,"jid":%s,"queue":%s,"enqueued_at":%s,"args":["(too large to show)"]}'
  return string.format(shape, cjson.encode(job.name or "?"), cjson.encode(job.jid or "?"),
    cjson.encode(job.queue or "default"), job.enqueued_at and string.format("%.6f", job.enqueued_at) or "null")
end

return payloads
