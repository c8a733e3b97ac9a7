-- Reads the nodes' summaries, and reads or writes the fleet's history.
--
-- These fields of the fleet's hash each begin with the time of their writing:
--   summary:ID  a node's latest summary, which its heartbeats bring
--   history:N   a page of the fleet's history
--   question    what a node has asked of all, which their heartbeats take away
--
-- Returns the time, and then the name and value of each field that was read.

local fleet = KEYS[1]
local after, life, question, read_history = tonumber(ARGV[1]), tonumber(ARGV[2]), ARGV[3], ARGV[4] == '1'
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]
local stamp = struct.pack('>d', now)
local reply = { string.format('%d', now) }

-- Only a heartbeat may create the hash, because it also sets its expiry.
local fields = redis.call('HKEYS', fleet)
if #fields == 0 then
  return reply
end

if after > now then -- The clock was set back.
  after = 0
end
for _, field in ipairs(fields) do
  local kind = string.sub(field, 1, 8)
  if kind == 'summary:' or kind == 'history:' and read_history then
    local value = redis.call('HGET', fleet, field)
    local written = struct.unpack('>d', value)
    if kind == 'summary:' and (written < now - life or written > now) then
      redis.call('HDEL', fleet, field)
    elseif kind == 'history:' or written >= after then
      reply[#reply + 1] = field
      reply[#reply + 1] = value
    end
  end
end

if question ~= '' then
  redis.call('HSET', fleet, 'question', stamp .. question)
end
for i = 5, #ARGV, 2 do
  redis.call('HSET', fleet, 'history:' .. ARGV[i], stamp .. ARGV[i + 1])
end
return reply
