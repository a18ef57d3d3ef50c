-- Returns the functions that sum up holders of several kinds, or with owners,
-- without a pass over them.
--
-- mix is '-' while the header's mode and size describe every holder. Otherwise it
-- counts the holders by stored mode and size, as in 'p4=2,x8=1,', and the header's
-- mode is 'x'. It is '?' after a script that keeps none of this.
--
-- A holder with an owner has an entry in one of 256 fields, chosen by the owner's
-- first two digits: '|', the owner, the number, the id, and a letter that says
-- whether it is 'l'ive, 'd'etached or 'k'ept. A kept hold's owner has a '-' before it.

local T = {}
local find = string.find

local function bucket(owner)
  local field = '@' .. sub(owner, 1, 2)
  local entries = get(field) or ''
  spent = spent + 1 + #entries / BYTES_A_TICKET
  return entries, field
end

-- holdOf returns what the entries of a holder's hold start with, and its owner.
local function holdOf(r)
  local owner = select(4, shape(r))
  if not owner then return nil end
  owner = match(owner, '[^-].*')
  return '|' .. owner .. sub(r, NUMBER_AT, NUMBER_END), owner
end

-- index writes a holder's entry, or takes it out if it leaves. It reports whether
-- the hold has other holders.
local function index(id, r, leaves)
  local prefix, owner = holdOf(r)
  if not prefix then return false end
  local entries, field = bucket(owner)
  local at = find(entries, prefix .. id, 1, true) or #entries + 1
  local before, after = sub(entries, 1, at - 1), sub(entries, at + ENTRY_LEN)
  local letter = byte(r, KEPT_AT) ~= ZERO_BYTE and 'k' or sub(r, DETACHED_AT, DETACHED_AT) == 'd' and 'd' or 'l'
  entries = before .. (leaves and '' or prefix .. id .. letter) .. after
  changed[field] = entries ~= '' and entries
  if entries ~= '' then changed['@'] = '1' end
  return find(before, prefix, 1, true) or find(after, prefix, 1, true)
end

-- count adds step to the number of holders of r's kind. others is how many there were in all.
local function count(r, step, others)
  local counts = {}
  if mix == '-' then counts[mode .. (mode == 'p' and format('%d', size) or '0')] = others end
  for kind, n in string.gmatch(mix, '(%w+)=(%d+)') do counts[kind] = tonumber(n) end
  local letter, of = match(r, '^(.) %d+ (%d+)', REQUEST_AT)
  counts[letter .. of] = (counts[letter .. of] or 0) + step

  local kinds = {}
  for kind, n in pairs(counts) do
    if n > 0 then kinds[#kinds + 1] = format('%s=%d,', kind, n) end
  end
  table.sort(kinds)
  mix, mode = table.concat(kinds), 'x'
  if #kinds == 0 then
    mix = '-'
  elseif #kinds == 1 and not match(mix, '^x[1-9]') then
    mix, mode = '-', sub(mix, 1, 1)
  end
end

-- add counts a new holder, and remove one that leaves. A hold's weight counts once.
function T.add(id, r)
  count(r, 1, holding)
  if not index(id, r) then used = used + select(2, shape(r)) end
end

function T.remove(id, r)
  count(r, -1, holding)
  if not index(id, r, true) then used = used - select(2, shape(r)) end
end

-- change replaces a holder's ticket with one of the same weight.
function T.change(id, old, new)
  count(old, -1, holding)
  count(new, 1, holding - 1)
  if sub(old, NUMBER_AT, NUMBER_END) ~= sub(new, NUMBER_AT, NUMBER_END) then index(id, old, true) end
  index(id, new)
  changed[id], folds = new, false
end

-- rebuild sums up every holder. It is the one pass that has no bound, as the
-- script that made it necessary would undo a partial one.
function T.rebuild()
  if get('@') then
    for i = 0, 255 do changed[format('@%02x', i)] = false end
    changed['@'] = false
  end
  mix, used = '-', 0
  holding, keen = 0, 0
  local id, before = head, spent
  while id ~= first do
    local r = get(id)
    T.add(id, r)
    holding = holding + 1
    if isKeen(id) then keen = keen + 1 end
    id = sub(r, NEXT_AT, NEXT_END)
  end
  spent = before
end

function T.fits(m, weight, of)
  if mix == '-' then return mode == m and (of == 0 or used + weight <= min(of, size)) end
  for least in string.gmatch(mix, '%a(%d+)=') do of = min(of, tonumber(least)) end
  return used + weight <= of -- any holder but of permits has made it 0
end

-- entries yields the id, letter and number of each holder of an owner, in the
-- order in which they came. With a number it yields only those of that hold.
function T.entries(owner, number)
  local entries, at = bucket(owner), 1
  local prefix = '|' .. owner .. (number or '')
  return function()
    local from = find(entries, prefix, at, true)
    if not from then return nil end
    at = from + ENTRY_LEN
    spent = spent + 0.25
    local idAt = at - 1 - TICKET_LEN
    return sub(entries, idAt, at - 2), sub(entries, at - 1, at - 1), sub(entries, idAt - MARK_LEN, idAt - 1)
  end
end

-- fellows is entries for the hold of a holder, which may have no owner.
function T.fellows(id, r)
  local _, owner = holdOf(r)
  if owner then return T.entries(owner, sub(r, NUMBER_AT, NUMBER_END)) end
  return next, {[id] = byte(r, KEPT_AT) == ZERO_BYTE and 'l' or 'k'}
end

function T.depth(id, r)
  local depth = 1
  for other, letter in T.fellows(id, r) do
    if other == id then break end
    if letter == 'l' then depth = depth + 1 end
  end
  return depth
end

return T
