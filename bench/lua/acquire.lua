-- One try at a polled semaphore or read-write lock, with leases that expire.
-- KEYS: the shared holders (a sorted set by expiry), the writer.
-- ARGV: token, TTL in ms, mode ("permit", "read" or "write"), permits.
-- Returns 1 if the lock was taken, 0 if it is busy.
local token, ttl, mode = ARGV[1], ARGV[2], ARGV[3]
if mode ~= 'permit' and redis.call('EXISTS', KEYS[2]) == 1 then
  return 0
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)

if mode == 'write' then
  if redis.call('EXISTS', KEYS[1]) == 1 then
    return 0
  end
  redis.call('SET', KEYS[2], token, 'PX', ttl)
  return 1
end

if mode == 'permit' and redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[4]) then
  return 0
end
redis.call('ZADD', KEYS[1], now + ttl, token)
redis.call('PEXPIRE', KEYS[1], ttl)
return 1
