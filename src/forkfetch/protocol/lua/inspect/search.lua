-- Listing and searching jobs. A payload that has a tombstone is no job, and is left out.
local base = require("base")
local call, call_if_right_type, whole = base.call, base.call_if_right_type, base.whole

-- Whether the text holds, in any letter case, at least one needle of each group. They are in lower case.
local function holds_needles(text, groups)
  local lower = groups[1] and string.lower(text)
  for _, group in ipairs(groups) do
    local holds = false
    for _, needle in ipairs(group) do
      holds = holds or string.find(lower, needle, 1, true)
    end
    if not holds then
      return false
    end
  end
  return true
end

local function has_ended(place, entry)
  local records = require("records")
  return records.any_tombstones()
    and records.has_tombstone(require("payloads").header((require("places").read_entry(place, entry))))
end

-- Some entries of a list or a sorted set, by rank. One of the wrong type has none.
-- request  key; order, which is "list" (from the right), "earliest" or "latest"; first, a rank; count;
--          score_text, if `first` counts from the first entry that has it; after, the digest of an entry to start
--          behind; only, the digests of those to give; needles, as holds_needles takes them; kind, of a place whose
--          entries are jobs
-- Returns  how many entries there are, or with `score_text` how many have it; whether `after` was among those read;
--          whether more follow; their bytes together; the last one read, with its digest for its text; those to give.
--          Each is its rank, its text, its score (nil in a list) and how many with that score come before it
function scripts.browse(request)
  local key, order, is_list = request.key, request.order, request.order == "list"
  local size = call_if_right_type(is_list and "LLEN" or "ZCARD", key) or 0
  if size == 0 then
    return { 0, 0, 0, 0, false, {} }
  end

  local function digest(text)
    return string.sub(redis.sha1hex(text), 1, $DIGEST_LENGTH)
  end

  local function ranked_before(score)
    return order == "latest" and call("ZCOUNT", key, "(" .. score, "+inf") or call("ZCOUNT", key, "-inf", "(" .. score)
  end

  local first = request.first + (request.score_text and ranked_before(request.score_text) or 0)
  local last = first + request.count - 1
  local reply = is_list and call("LRANGE", key, whole(-1 - last), whole(-1 - first))
    or call(order == "latest" and "ZREVRANGE" or "ZRANGE", key, whole(first), whole(last), "WITHSCORES")
  local count, found, is_behind, bytes = is_list and #reply or #reply / 2, {}, not request.after, 0
  local text, score, ties = nil, false, is_list and first - 1
  for step = 1, count do
    local before = score
    text, score = reply[is_list and count + 1 - step or 2 * step - 1], not is_list and reply[2 * step]
    ties, bytes = score == before and ties + 1 or step == 1 and first - ranked_before(score) or 0, bytes + #text
    if not is_behind then
      is_behind = digest(text) == request.after
    elseif (not request.only or request.only[digest(text)]) and holds_needles(text, request.needles)
      and not (request.kind and has_ended(request, text)) then
      found[#found + 1] = { first + step - 1, text, score, ties }
    end
  end
  local extent = request.score_text and call("ZCOUNT", key, request.score_text, request.score_text) or size
  local final = count > 0 and { first + count - 1, digest(text), score, ties }
  return { extent, is_behind and 1 or 0, first + count < size and 1 or 0, bytes, final, found }
end

-- One page of a search that misses nothing.
-- request  places, cursor and count, as paging.lua takes them; exact, text to look for; needles, as holds_needles takes
--          them; with_ended
-- Returns  how many places it has finished; the next cursor; and for each entry that holds the text: its place's
--          position, the entry, and its score (nil in a list)
function scripts.scan(request)
  local found = {}
  local finished, cursor = require("paging").read(request, function(position, entry, score)
    if string.find(entry, request.exact, 1, true) and holds_needles(entry, request.needles)
      and (request.with_ended or not has_ended(request.places[position + 1], entry)) then
      found[#found + 1] = { position, entry, score or false }
    end
  end)
  return { finished, cursor, found }
end
