-- Returns  the server's time, as every script sees it
-- uses: base
return exact(now())
