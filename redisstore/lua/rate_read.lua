-- Reads the request at `offset` and the bucket's stored `state`, which is false
-- if the bucket is full. The names are those of bucket.Rule and bucket.Change,
-- and `quota` is a store.Quota.
--
-- The bucket is the string at `key` or, when packed, a `field` of that
-- hash. A field starts with the second from which it may be removed.

local EPSILON, CLOCK_STEP, MAX_WAIT = 1e-9, 10e6, 3153600000e6
local WHOLE_BUCKET, TEMPORARY, LAST_SECOND = 0, 2 ^ 15, 2 ^ 32 - 1

local n, period, capacity, origin, refund, refund_at, debit, need, overdraft, spare, now,
  algorithm, months, insist, on_replica, packed, field, quota, previous_rate, since_change, calendar =
  struct.unpack('<dddddddddddBBBBBc8HddH', ARGV[1], offset)
field = packed == 1 and field

--include clock.lua

local temporary = quota >= TEMPORARY
if temporary then
  quota = math.floor(quota - TEMPORARY)
end

local state, expires
if not field then
  state = redis.call('GET', key)
else
  state = redis.call('HGET', key, field)
  if state then
    expires, state = struct.unpack('>I4', state), string.sub(state, 5)
  end
end

-- A look or a plain refusal changes nothing, and so writes nothing.
local changed = false
