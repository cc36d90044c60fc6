-- Read the first jobs that are due.
-- ARGV  the sorted set, the most to return
-- uses: base oldest
return oldest(ARGV[1], now(), tonumber(ARGV[2]))
