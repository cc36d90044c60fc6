-- uses: base
-- Whether a key that only some apps have is there, with the right type. Other apps pay for one look in a script.
local is_there, optional_keys = {}, nil
local function in_use(key, kind)
  if is_there[key] == nil then
    if key ~= $INDEX then
      optional_keys = optional_keys or call("EXISTS", $WITHDRAWN, $CANCELLING, $HEARD, $CHECKPOINTS)
    end
    is_there[key] = (key == $INDEX or optional_keys > 0) and call("TYPE", key).ok == kind
  end
  return is_there[key]
end

local function any_cancelled()
  return in_use($WITHDRAWN, "zset") or in_use($CANCELLING, "hash")
end
