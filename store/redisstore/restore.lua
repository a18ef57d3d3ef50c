-- Puts a holder back after lost data. This file continues holders.lua.

-- makeRoom evicts the earlier holders that a restored one does not fit beside. It
-- returns a status if that is not enough, or if the work runs out.
local function makeRoom(op, number, m, weight, of)
  local earlier, counted = {}, {}
  local laterWeight, least = 0, of
  for id, h in holders(cursorOf(op)) do
    local heldMode, heldWeight, heldSize = shape(h)
    local shares, held = heldMode == m and m ~= 'x', numberOf(h)
    if held == number then
      if isStandIn(id) then return GONE end -- it was evicted by force
    elseif held < number then
      -- Those that it cannot share with go first.
      if not shares or of > 0 then earlier[#earlier + 1] = {id = id, order = (shares and '1' or '0') .. held} end
    elseif not shares then
      return GONE
    elseif not counted[held] then
      counted[held] = true
      laterWeight, least = laterWeight + heldWeight, min(least, heldSize)
    end
    spent = spent + 3
  end
  if of > 0 and laterWeight + weight > least then return GONE end

  table.sort(earlier, function(a, b) return a.order < b.order end)
  for i, holder in ipairs(earlier) do
    local sameHold = i > 1 and holder.order == earlier[i - 1].order
    if not sameHold and fits(m, weight, of) then break end
    evict(holder.id, get(holder.id), '')
  end
  if not fits(m, weight, of) then return stoppedAt and AGAIN or GONE, stoppedAt end
end

function H.restore(r, op, ms, request)
  local m, weight, of, owner = match(request, '^(.) (%d+) (%d+) (%S+)')
  if not lost(r, op) then
    if not holds(r) then return GONE end
    if m == 's' and paused() then return H.downgrade(r, op) end -- the server may have lost only that
    return nil
  end

  local number = sub(op, KNOWN_AT, KNOWN_END)
  raiseMark(tonumber(number))
  if r then remove(me, r) end
  local joins = owner ~= '-' and entries(owner, number)()
  if not joins and not fits(m, tonumber(weight), tonumber(of)) then
    local status, next = makeRoom(op, number, m, tonumber(weight), tonumber(of))
    if status then return status, next end
  end
  enter(me, request, sinceOf(op, request), ms, number, joins)
  return HELD
end

return H
