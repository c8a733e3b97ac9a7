-- bucket.Rule.Apply for a token bucket or a fixed window. An operation makes no
-- function and no table, except for calendar months and overrides,
-- since they cost Redis time.
--
-- Each `--include` line is replaced by that file, which shares this one's locals.
-- The steps are: read the request and the state, fit the state to changed numbers,
-- refill, refund, grant, and write.
--
-- The state is `at` and `used`, in the shortest form that fits:
--   digits     a small whole `used`, in a key. Redis keeps an integer in no space
--              at all, but digits take time, so they are for keys that will stay.
--   9 bytes    the same in a field.
--   12 bytes   a token bucket's small `used`, to the nearest GRAIN, and `at`
--              modulo WRAP (nine years), for a bucket that is gone well before.
--              Redis stores 12 bytes in a smaller allocation than 13.
--   15 bytes   anything.
-- Or, if the key has met an override or keeps its usage, it is several counts: see counts_read.lua.

--include calendar.lua

local redis_now

local function apply(key, offset)
  --include rate_read.lua

  local FIXED_WINDOW, DIGITS = 1, 19
  local GRAIN, WRAP = 2 ^ -40, 2 ^ 48
  local LONG_LIFE = 1e6
  -- LAST_WINDOW owns the count that keep_usage carries into the next window.
  local LAST_WINDOW = 2 ^ 14

  local fixed = algorithm == FIXED_WINDOW

  -- A window's calendar is its bounds, whether it keeps its usage, and a store.Kind.
  local RATE, RESET, USAGE = 0, 2, 3
  local bounds, keep, action = nil, false, RATE
  if calendar then
    bounds = { struct.unpack('<dddddBB', ARGV[2], calendar) }
    keep, action = bounds[6] == 1, bounds[7]
  end

  -- The state does not hold a token bucket's numbers, but its expiry reveals the
  -- rate, give or take SLACK. Temporary numbers may have the same rate and another
  -- burst, so they mark their writes with a longer grace.
  local SLACK = 4 * GRACE
  if temporary and not fixed then
    GRACE = GRACE + 4 * SLACK
  end

  -- `due` is when the count expires, if that has been looked up.
  local used, at = 0, now
  local due = expires and expires * 1e6
  local counts
  if not state then
    due = now
  elseif #state == 12 then
    at, used = struct.unpack('>I6I6', state)
    at = now + (at - now + WRAP / 2) % WRAP - WRAP / 2
    used = used * GRAIN
  elseif #state == 9 then
    at, used = struct.unpack('>I7H', state)
  elseif #state == 15 then
    at, used = struct.unpack('>I7d', state)
  elseif #state <= DIGITS then
    at, used = tonumber(string.sub(state, 1, -4)), tonumber(string.sub(state, -3))
  end
  if quota ~= WHOLE_BUCKET or keep or action ~= RATE or state and #state > DIGITS then
    --include counts_read.lua
    --include usage.lua
  end

  local stored_used, stored_at = used, at
  if used > 0 and not fixed then
    --include numbers_changed.lua
  end

  if at - now > CLOCK_STEP then
    at, changed = now, true
  elseif now > at then
    if not fixed then
      used = used - (now - at) * n / period
      if used < 0 then
        used = 0
      end
    elseif now >= window_end(at, period, origin, months, bounds) then
      used = 0
    end
    at = now
  end

  if used > 0 and used - refund < used
    and (not fixed or window_end(refund_at, period, origin, months, bounds)
      == window_end(at, period, origin, months, bounds)) then
    used, changed = math.max(used - refund, 0), true
  end

  --include rate_grant.lua

  local reply = struct.pack('<dddd', ok and 1 or 0, spare, used, at)
  if not changed and used == 0 then
    return reply
  end

  local full_at
  if fixed then
    full_at = window_end(at, period, origin, months, bounds)
    if keep then
      full_at = window_end(full_at, period, origin, months, bounds)
    end
  else
    local wait = used * period / n
    full_at = at + (wait < MAX_WAIT and wait or MAX_WAIT)
  end

  if not changed then
    -- Nothing changed, but after a lower rate or a new calendar the count would expire too early.
    -- Then write it back as it was, since other nodes may still have the old numbers.
    --include rate_due.lua
    if math.min(full_at, LAST_SECOND * 1e6) + GRACE <= due + SLACK then
      return reply
    end
    used, at = stored_used, stored_at
  end

  local small = used < 1000 and used % 1 == 0
  if counts then
    --include counts_write.lua
  elseif used <= EPSILON / 2 then
    state = false
  elseif small and field then
    state = struct.pack('>I7H', at, used)
  elseif small and full_at - now > LONG_LIFE then
    state = string.format('%016d%03d', at, used)
  elseif used < 255 and not fixed and full_at - now < WRAP / 4 then
    local grains = used / GRAIN + 0.5
    state = struct.pack('>I6I6', at % WRAP, grains - grains % 1)
  else
    state = struct.pack('>I7d', at, used)
  end
  --include rate_write.lua

  return reply
end

--include rate_each.lua
