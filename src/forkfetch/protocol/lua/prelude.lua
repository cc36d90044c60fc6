-- Goes before every script. `openers` is rendered with a function for each module that the script can reach. Defining
-- even those would slow a plain job, so that waits for the first `require`.
local opened, openers, require = {}, nil, nil
function require(name)
  if not opened[name] then
    openers = openers or {
      -- MODULES
    }
    opened[name] = openers[name]()
  end
  return opened[name]
end

-- Arguments that are too many to send one by one come as two: their sizes as JSON, and then their bytes.
local ARGV = ARGV
if $IS_JOINED then
  local all, first, parts = ARGV[2], 1, {}
  for at, size in ipairs(cjson.decode(ARGV[1])) do
    parts[at], first = string.sub(all, first, first + size - 1), first + size
  end
  ARGV = parts
end
