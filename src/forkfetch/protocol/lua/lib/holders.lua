-- uses: limits
-- Where a working list has many running jobs, each run's permits are held under a name of its own. That is registered
-- as a working list, which stays empty, so that whoever unregisters the master frees them.
local function free_holder(identity, holder)
  release_permits(holder)
  call("HDEL", $LISTS .. identity, holder)
end

-- Those whose names start with `prefix`, unless they are in the set `kept`.
local function free_holders(identity, prefix, kept)
  for _, holder in ipairs(call("HKEYS", $LISTS .. identity)) do
    if string.sub(holder, 1, #prefix) == prefix and not kept[holder] then
      free_holder(identity, holder)
    end
  end
end
