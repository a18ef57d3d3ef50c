-- Releases what acquire.lua took. KEYS: the same. ARGV: token.
-- Returns 1 if the token held the lock, else 0.
if redis.call('ZREM', KEYS[1], ARGV[1]) == 1 then
  return 1
end
if redis.call('GET', KEYS[2]) == ARGV[1] then
  return redis.call('DEL', KEYS[2])
end
return 0
