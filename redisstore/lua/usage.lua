-- The part of a fixed window that concerns its usage: store.Usage, and the last
-- window under bucket.Rule.KeepUsage. counts_read.lua has added up `previous`.

if action == USAGE then
  local total = 0
  for _, count in pairs(counts) do
    total = total + count.used
  end
  return struct.pack('<dddd', 1, previous, total, now)
elseif action == RESET then
  counts, used, changed = {}, 0, true
end

if keep and refund ~= 0 then
  local ends = window_end(refund_at, period, origin, months, bounds)
  if now < ends then
    debit = debit - math.min(refund, 0)
  elseif now < window_end(ends, period, origin, months, bounds) then
    previous, previous_at, changed = previous - refund, refund_at, true
  end
end

-- Just after a change of time zone, LAST_WINDOW may be in the current window.
if previous > 0 and not counts[LAST_WINDOW] then
  counts[LAST_WINDOW] = { used = previous, at = previous_at, due = window_end(now, period, origin, months, bounds) + GRACE }
end
