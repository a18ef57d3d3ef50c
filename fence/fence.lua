-- Runs one command unless a higher fence has been seen.
--
-- KEYS: the command's key, and its mark.
-- ARGV: the fence, the command's name, and its arguments after the key.
-- Reply: the command's, or the error "STALEFENCE <mark>".
--
-- A fence does not fit a Lua number, so the digits are compared as text.

local fence, seen = ARGV[1], redis.call('GET', KEYS[2]) or ''
if #fence < #seen or (#fence == #seen and fence < seen) then
  return redis.error_reply('STALEFENCE ' .. seen)
end
if fence ~= seen then redis.call('SET', KEYS[2], fence) end
return redis.pcall(ARGV[2], KEYS[1], unpack(ARGV, 3))
