-- One page of the reaper's look through a list or a sorted set.
-- request  key, cursor, count; wants_jids
-- Returns  the next cursor; the lock digests of the jobs seen; their jids and nonces, as JSON strings; and the size of
--          those jobs together
-- uses: paging stamps
local request = cjson.decode(ARGV[1])
local cursor, entries = page(request.key, request.cursor, request.count)
local digests, jids, bytes = {}, {}, 0
local BACKSLASH, LONGEST_JID = 92, 4000
local function keep(digest)
  digests[#digests + 1] = digest
end

-- By searching, as for digests. Arguments that hold the same text can only keep a lost job a little longer.
local function keep_strings_after(field, text)
  local _, last = string.find(text, field, 1, true)
  while last do
    local first = string.match(text, '^%s*:%s*()"', last + 1)
    local stop = first and string.find(text, '["\\]', first + 1)
    while stop and string.byte(text, stop) == BACKSLASH do
      stop = string.find(text, '["\\]', stop + 2)
    end
    if stop and stop - first < LONGEST_JID then
      jids[#jids + 1] = string.sub(text, first, stop)
    end
    _, last = string.find(text, field, last, true)
  end
end

for _, entry in ipairs(entries) do
  each_digest(entry, keep)
  if request.wants_jids then
    keep_strings_after('"jid"', entry)
    keep_strings_after('"forkfetch_nonce"', entry)
  end
  bytes = bytes + #entry
end
return { cursor, digests, jids, bytes }
