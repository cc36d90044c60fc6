-- uses: index
local function forget_dead_job(text)
  local jid = (in_use($INDEX, "hash") or in_use($CHECKPOINTS, "zset")) and jid_of(text)
  if jid then
    forget_job(jid)
  end
end
