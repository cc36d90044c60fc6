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
