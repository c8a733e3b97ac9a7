-- bucket.Rule.Apply for a sliding window.
--
-- The state is MessagePack numbers: `at`, and then the age and amount of each
-- use, oldest first. Small whole numbers take few bytes that way.
--
-- If the limit has overrides by route, the first pair is an age of MAX_WAIT and
-- a string with the store.Quota of each use. Earlier releases skip that pair as
-- expired, and count all the uses. A use that they wrote counts for every quota.

local redis_now

local function apply(key, offset)
  --include rate_read.lua

  local SLICES, EXACT_USES = 50, 500

  local function slice(instant)
    return math.floor(instant / (math.floor(period / SLICES) + 1))
  end

  -- log[i] is the time of a use that still counts, and log[i + 1] its amount.
  local used, at, log = 0, now, {}
  -- The uses of other quotas, and the time of the last use that counts for all.
  local others, whole_until = {}, -1
  if state then
    local stored = { cmsgpack.unpack(state) }
    local stored_at = stored[1]
    local quotas = type(stored[3]) == 'string' and stored[3]
    if stored_at - now > CLOCK_STEP then
      stored_at, changed = now, true
    end
    at = math.max(now, stored_at)
    local last = 0
    for i = 2, #stored, 2 do
      local use_at, amount = stored_at - stored[i], stored[i + 1]
      if use_at + period > at then
        local owner = quotas and struct.unpack('>H', quotas, i - 3) or WHOLE_BUCKET
        if owner == WHOLE_BUCKET then
          whole_until = use_at
        end
        if owner == WHOLE_BUCKET or owner == quota or quota == WHOLE_BUCKET then
          log[last + 1], log[last + 2] = use_at, amount
          used = used + amount
          last = last + 2
        else
          others[#others + 1] = { at = use_at, amount = amount, quota = owner }
        end
      end
    end
  end

  if refund > 0 and refund_at < 0 and period - refund_at > at then
    -- bucket.Undated.
    local taken = 0
    while #log > 0 and refund - taken >= log[#log] do
      taken = taken + table.remove(log)
      log[#log], changed = nil, true
    end
    if #log > 0 then
      local left = log[#log] - (refund - taken)
      changed = changed or left < log[#log]
      log[#log], taken = left, refund
    end
    used = math.max(used - taken, 0)
  elseif refund > 0 and refund_at + period > at then
    local i = 1
    while log[i] and log[i] < refund_at do
      i = i + 2
    end
    if log[i] and slice(log[i]) == slice(refund_at) then
      if refund < log[i + 1] then
        changed = changed or log[i + 1] - refund < log[i + 1]
        log[i + 1] = log[i + 1] - refund
      else
        refund, changed = table.remove(log, i + 1), true
        table.remove(log, i)
      end
      used = math.max(used - refund, 0)
    end
  end

  --include rate_grant.lua

  -- bucket.Rule.record.
  if debit > 0 then
    local last, busy = #log - 1, debit == 1 and used > EXACT_USES
    if log[last] and (log[last] == at or busy and slice(log[last]) == slice(at)) then
      log[last], log[last + 1] = at, log[last + 1] + debit
    else
      log[last + 2], log[last + 3] = at, debit
      if busy or #log > 2 * EXACT_USES then
        local joined = { log[1], log[2] }
        for i = 3, #log, 2 do
          local tail = #joined - 1
          if slice(joined[tail]) == slice(log[i]) then
            joined[tail], joined[tail + 1] = log[i], joined[tail + 1] + log[i + 1]
          else
            joined[tail + 2], joined[tail + 3] = log[i], log[i + 1]
          end
        end
        log = joined
      end
    end
  end

  if changed then
    local stored = {}
    if quota == WHOLE_BUCKET then
      for i = 1, #log, 2 do
        stored[i], stored[i + 1] = at - log[i], log[i + 1]
      end
    else
      --include sliding_merge.lua
    end
    local full_at = #stored > 0 and at - stored[#stored - 1] + period or at
    state = (used > EPSILON / 2 or #others > 0) and cmsgpack.pack(at, unpack(stored))
    --include rate_write.lua
  end

  return struct.pack('<dddd' .. string.rep('d', #log), ok and 1 or 0, spare, used, at, unpack(log))
end

--include rate_each.lua
