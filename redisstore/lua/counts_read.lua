-- Reads a bucket's `counts`, one for each store.Quota that its key has met, and
-- sets `used`, `at` and `due` to those of this operation's quota.
--
-- Such a state is a time in digits, a zero byte, the counts, and a usage in three
-- characters. Earlier releases take it for the digits form, since their tonumber
-- stops at the zero byte. What they write back is one count, WHOLE_BUCKET.
--
-- A count is its quota, `at` modulo WRAP, `used`, and the time from `at` to `due`.
-- Two of them keep a field within the 64 bytes of a compact hash.

local OTHER_ROUTES, BY_ROUTE, COUNT_BYTES = 1, 2 ^ 14, 20

counts = {}
if state and #state > DIGITS then
  for i = string.find(state, '\0', 1, true) + 1, #state - 3, COUNT_BYTES do
    local owner, count_at, count_used, life = struct.unpack('>HI6df', state, i)
    count_at = now + (count_at - now + WRAP / 2) % WRAP - WRAP / 2
    counts[owner] = { used = count_used, at = count_at, due = count_at + life }
  end
elseif state then
  local stored_used = used
  --include rate_due.lua
  counts[WHOLE_BUCKET] = { used = used, at = at, due = due }
end
if quota == WHOLE_BUCKET and counts[OTHER_ROUTES] then
  quota = OTHER_ROUTES -- the overrides are gone, or this is an earlier release's ticket
end

local own = counts[quota]
local previous, previous_at = 0, nil
used, at, due = 0, now, now
if fixed then
  -- In a window, WHOLE_BUCKET counts for every quota.
  for owner, count in pairs(counts) do
    local ends = window_end(count.at, period, origin, months, bounds)
    if now >= ends then
      counts[owner] = nil
      if keep and now < window_end(ends, period, origin, months, bounds) then
        previous, previous_at = previous + count.used, count.at
      end
    elseif owner == quota or owner == WHOLE_BUCKET then
      used, at, due = used + count.used, math.max(at, count.at), math.max(due, count.due)
    end
  end
elseif own then
  used, at, due = own.used, own.at, own.due
else
  -- bucket.Rule.Inherits.
  local latest
  for owner, count in pairs(counts) do
    local related = owner == WHOLE_BUCKET or owner < BY_ROUTE and quota < BY_ROUTE
    if related and count.due > now and (not latest or count.at > latest.at) then
      latest = count
    end
  end
  if latest then
    used, at, due = latest.used, latest.at, latest.due
    --include rate_other_numbers.lua
    changed = not other_numbers or (due - GRACE - now) * n >= period
    if not changed then
      used, at, due = 0, now, now
    end
  end
end
