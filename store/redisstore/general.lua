-- Returns the function that runs any operation. A failure is a Lua error.

local byte, match, sub = string.byte, string.match, string.sub
local max, min = math.max, math.min
if not micros then readClock() end
local now = math.floor(micros / 1000)
local slotted = ARGV[1] ~= ''

-- raiseMark makes later grants of the group have numbers above number.
local function raiseMark(number)
  if number > LAST_NUMBER then error('WRONGTYPE mark', 0) end
  issued = max(issued or 0, number)
  newMark = format('%016d', issued)
end

-- group returns the group's state, after it has looked for signs of lost data.
-- With asIs it does not look, and so writes nothing.
local state
local function group(asIs)
  state = state or (function()
    --- @include state.lua
  end)()
  if not asIs and not state.checked then state.check() end
  return state
end

local function buildLock()
  --- @include queue.lua
  --- @include grant.lua
  --- @include ops.lua
  --- @include lock.lua
end

local onLock
return function(key, lone, kind, op, ms, text)
  if markKey and values[1] and not issued then error('WRONGTYPE mark', 0) end
  local reply
  if kind == 'beat' or kind == 'admit' or kind == 'probe' then
    if not markKey then error('MIGRATING', 0) end
    reply = group(kind ~= 'beat')[kind](op, ms, text)
  else
    onLock = onLock or buildLock()
    reply = onLock(key, lone, kind, op, ms, text)
  end
  if state and state.alone == 1 and kind ~= 'inspect' then
    if kind ~= 'settle' then return {MORE, reply} end
    state.alone = 0
    state.save()
    return {FLUSHED}
  end
  return reply
end
