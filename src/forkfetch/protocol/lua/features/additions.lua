-- What a running member has added to its batch. The entries wait on a list until the member succeeds, and the
-- member's record describes that list, as an Additions of moves.py does. The record counts only the entries that a
-- checkpoint has stored. A second list has a digest for each of those, by which a later run knows its own calls again.
local base = require("base")
local call, whole = base.call, base.whole
local additions = {}

local MOST_DROPPED = 10000

-- Returns whether the list had so many.
local function keep_first(key, count)
  local length = call("LLEN", key)
  if length > count and count == 0 then
    call("DEL", key)
  elseif length > count then
    call("LTRIM", key, whole(-count), "-1")
  end
  return length >= count
end

-- Drop what a run has sent and not stored. Returns false if Redis has lost some of what was stored.
function additions.keep_only(adds)
  return keep_first($UNRELEASED .. adds.token, adds.entries)
end

-- `chunk` is a Chunk of checkpoints.py, whose entries and then digests start at ARGV[first].
-- Returns false if Redis has lost the entries before them.
function additions.append(chunk, first)
  local list, first_digest = $UNRELEASED .. chunk.adds.token, first + chunk.count
  if not keep_first(list, chunk.before) then
    return false
  end
  if chunk.count > 0 then
    call("LPUSH", list, unpack(ARGV, first, first_digest - 1))
  end
  if ARGV[first_digest] then
    keep_first($ADDED .. chunk.adds.token, chunk.before)
    call("LPUSH", $ADDED .. chunk.adds.token, unpack(ARGV, first_digest))
  end
  return true
end

-- The work "drop KEY" deletes a long list in steps.
function additions.drop_list(key)
  call("LTRIM", key, whole(MOST_DROPPED), "-1")
  if call("EXISTS", key) == 1 then
    call("ZADD", $BATCH_WORK, base.exact(base.now()), "drop " .. key)
  end
end

-- For a record that is being deleted. The entries of a member that has succeeded are its batch's.
function additions.forget(adds, has_succeeded)
  additions.drop_list($ADDED .. adds.token)
  if not has_succeeded then
    additions.drop_list($UNRELEASED .. adds.token)
  end
end

return additions
