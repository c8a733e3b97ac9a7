-- Records that a node is alive, and tells it what the fleet shares.
--
-- The fleet is one hash:
--   key       the random key on which all nodes agree
--   version   the version of `document`, if there is one (see save.lua)
--   node:ID   when the node counts as gone, and its description
--   roster    a stamp that changes whenever the list of nodes does
--   sweep     the earliest time at which a node can have expired
-- and the fields of summaries.lua.
--
-- Nodes are listed only for a caller whose stamp is old, so a steady fleet of
-- any size costs each node the same.

-- A node survives two lost heartbeats, and its fleet's key a day without nodes.
local NODE_LIFE, FLEET_LIFE_MS = 3.5e6, '86400000'
-- A question is passed on for long enough that every live node hears it.
local QUESTION_LIFE = 2 * NODE_LIFE

local fleet, self = KEYS[1], 'node:' .. ARGV[1]
local description, offered_key, known_roster, summary = ARGV[2], ARGV[3], ARGV[4], ARGV[5] or ''
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local stored = redis.call('HMGET', fleet, 'key', 'version', 'roster', 'sweep', self, 'question')
local key, version, roster, sweep, before = stored[1], stored[2], stored[3], stored[4], stored[5]
local asked = stored[6] and now - struct.unpack('>d', stored[6]) < QUESTION_LIFE

-- A time too far ahead was written before the clock was set back.
local function due(instant)
  return instant <= now or instant > now + 2 * NODE_LIFE
end

key = key or offered_key
redis.call('HSET', fleet, self, struct.pack('>d', now + NODE_LIFE) .. description, 'key', key)
if summary ~= '' then
  redis.call('HSET', fleet, 'summary:' .. ARGV[1], struct.pack('>d', now) .. summary)
end
if not version then
  redis.call('PEXPIRE', fleet, FLEET_LIFE_MS)
end

local changed = not before or string.sub(before, 9) ~= description
local descriptions = {}
if changed or roster ~= known_roster or due(tonumber(sweep or 0)) then
  sweep = now + NODE_LIFE
  for _, field in ipairs(redis.call('HKEYS', fleet)) do
    if string.sub(field, 1, 5) == 'node:' then
      local node = redis.call('HGET', fleet, field)
      local expires = struct.unpack('>d', node)
      if due(expires) then
        redis.call('HDEL', fleet, field)
        changed = true
      else
        sweep = math.min(sweep, expires)
        descriptions[#descriptions + 1] = string.sub(node, 9)
      end
    end
  end
  if changed or not roster then
    roster = string.format('%d', now)
  end
  redis.call('HSET', fleet, 'roster', roster, 'sweep', string.format('%d', sweep))
end

return { key, version or '0', roster, before and 1 or 0, descriptions, asked and string.sub(stored[6], 9) or '' }
