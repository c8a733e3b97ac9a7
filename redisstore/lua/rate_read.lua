-- Reads the request at `offset` and the bucket's stored `state`, which is false
-- if the bucket is full. The names are those of bucket.Rule and bucket.Change,
-- and `quota` is a store.Quota.
--
-- The bucket is the string at `key` or, when packed, a `field` of that
-- hash. A field starts with the second from which it may be removed.

local EPSILON, CLOCK_STEP, MAX_WAIT = 1e-9, 10e6, 3153600000e6
local WHOLE_BUCKET, TEMPORARY, LAST_SECOND = 0, 2 ^ 15, 2 ^ 32 - 1

local n, period, capacity, debit, need, algorithm, insist, details = struct.unpack('<dddddBBH', ARGV[1], offset)

-- Few requests have details, which are in ARGV[2]. A `calendar` may follow them there.
local origin, refund, refund_at, overdraft, spare, now, previous_rate, since_change = 0, 0, 0, 0, 0, 0, 0, 0
local quota, months = WHOLE_BUCKET, 0
local field, on_replica, calendar, temporary
if details > 0 then
  local packed, has_calendar
  origin, refund, refund_at, overdraft, spare, now, previous_rate, since_change,
    quota, field, months, on_replica, packed, has_calendar, calendar = struct.unpack('<ddddddddHc8BBBB', ARGV[2], details)
  field, calendar, temporary = packed == 1 and field, has_calendar == 1 and calendar, quota >= TEMPORARY
  if temporary then
    quota = math.floor(quota - TEMPORARY)
  end
end

--include clock.lua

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
