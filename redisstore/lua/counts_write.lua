-- Puts this operation's count among `counts`, and makes them the `state` that
-- counts_read.lua describes. It moves `full_at` to that of the last.

-- A count that has refilled is kept, or it would start from another count again.
-- That is done only for the first FEW, to bound the state.
local FEW = 8

local whole = fixed and quota ~= WHOLE_BUCKET and counts[WHOLE_BUCKET]
if whole then
  whole.used = math.min(whole.used, used)
end
counts[quota] = { used = used - (whole and whole.used or 0), at = at, due = full_at + GRACE }

local records, total = {}, 0
for owner, count in pairs(counts) do
  if count.due > now or owner ~= WHOLE_BUCKET and #records < FEW then
    records[#records + 1] = struct.pack('>HI6df', owner, count.at % WRAP, count.used, count.due - count.at)
    total = total + (owner == LAST_WINDOW and 0 or count.used)
    full_at = math.max(full_at, count.due - GRACE)
  end
end

-- Earlier releases are shown a window's total, or a token bucket's latest count.
-- Three characters hold 999, or one digit and an exponent. A token bucket's usage
-- is rounded up and dated back, which comes to the same. A window's is rounded down.
local shown, shown_at, text = fixed and total or used, at, nil
if shown <= 999 then
  shown = math.ceil(shown)
  text = string.format('%03d', shown)
else
  local exponent = math.min(#string.format('%.0f', shown) - 1, 9)
  local digit = fixed and math.floor(shown / 10 ^ exponent) or math.ceil(shown / 10 ^ exponent)
  if digit > 9 and exponent < 9 then
    digit, exponent = 1, exponent + 1
  end
  digit = math.max(math.min(digit, 9), 1)
  shown, text = digit * 10 ^ exponent, string.format('%de%d', digit, exponent)
end
if not fixed then
  shown_at = at - math.max(shown - used, 0) * period / n
end
state = string.format('%.0f', shown_at - shown_at % 1) .. '\0' .. table.concat(records) .. text
