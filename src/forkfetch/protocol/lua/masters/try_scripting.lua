-- Find out whether this server's scripts can do what forkfetch's do. It changes nothing.
-- Returns  what they cannot do, and the fix; or nil
local found, reply = pcall(redis.call, "EXISTS", $FORMAT)
if not found then
  return "cannot use a key that they do not declare (" .. tostring(type(reply) == "table" and reply.err or reply)
    .. "). On Dragonfly, start it with --default_lua_flags=allow-undeclared-keys. Behind a proxy, set a namespace."
end
for name, use in pairs({
  cjson = function() return cjson.encode({}) end,
  ["redis.sha1hex"] = function() return redis.sha1hex("") end,
  unpack = function() return unpack({}) end,
}) do
  if not pcall(use) then
    return "have no " .. name .. ". Use Redis 6.2 or later, or Valkey."
  end
end
return false
