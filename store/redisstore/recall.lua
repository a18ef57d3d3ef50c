-- Returns the functions that tell holders of those who wait. A holder that the
-- bound on a call's work leaves out learns at its next renewal.

local R = {}

-- holders yields each holder's id and ticket, while the call has work to spare.
local function holders()
  local next = head
  return function()
    if next == first or spent >= limit then return nil end
    local id, r = next, get(next)
    next = sub(r, NEXT_AT, NEXT_END)
    spent = spent + 1
    return id, r
  end
end

local function message(letter, id, r, text)
  spent = spent + 1
  return letter .. id .. sub(r, EXPIRY_AT, NUMBER_END) .. text
end

local function post(letter, id, r, text)
  letters = letters or {}
  letters[#letters + 1] = id
  letters[#letters + 1] = message(letter, id, r, text)
end

-- tellHolders tells those that need to know that the operation's ticket has queued.
function R.tellHolders()
  local left = keen
  for id, r in holders() do
    if isKeen(id) then
      local why = wantOf(id, r, me, get(me))
      if why ~= WANT_NONE and byte(r, KEPT_AT) == ZERO_BYTE then post('W', id, r, why) end
      left = left - 1
      if left == 0 then return end
    end
  end
end

-- askRevived asks about the holders that an old copy of the data may have brought back.
function R.askRevived()
  local before = markKey and group().pauseFrom * 1000 or 0
  for id, r in holders() do
    if tonumber(sub(r, NUMBER_AT, NUMBER_END)) >= before then return end
    local minHold = match(r, '^. %d+ %d+ %- (%d+)', REQUEST_AT)
    local plain = minHold and (minHold == '0' or #minHold == SINCE_LEN) and byte(r, KEPT_AT) == ZERO_BYTE
    if plain and has(id, BEATS) then post('r', id, r, match(key, '}:(.*)')) end
  end
end

-- busy recalls the holders that linger, and returns the reply to a Try.
function R.busy()
  if used == 0 then return {BUSY} end
  if tonumber(sub(get(head), NUMBER_AT, NUMBER_END)) < micros - LATELY * 1000 then R.askRevived() end
  if keen == 0 then return {BUSY} end
  local all, next = true, head
  for id, r in holders() do
    local lingers = has(id, LINGERS) and byte(r, KEPT_AT) == ZERO_BYTE
    all = lingers and send(key, id, false, message('W', id, r, WANT_ANY)) > 0 and all
    next = sub(r, NEXT_AT, NEXT_END)
  end
  if not all or next ~= NONE then return {BUSY} end
  return {BUSY, WANT_ANY, get('n' .. head) or ''}
end

R.post = post
return R
