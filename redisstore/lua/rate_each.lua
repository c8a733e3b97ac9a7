-- Calls apply for each of KEYS. ARGV[1] is their requests, end to end.
--
-- One key gets a bare reply. Several get a list, with an error in the place of
-- any that failed: the operations before it have been charged and must be answered.

local REQUEST_BYTES = 44

if #KEYS == 1 then
  return apply(KEYS[1], 1)
end

local replies = {}
for i = 1, #KEYS do
  local ok, reply = pcall(apply, KEYS[i], (i - 1) * REQUEST_BYTES + 1)
  replies[i] = ok and reply or { err = type(reply) == 'table' and reply.err or tostring(reply) }
end
return replies
