-- Each key holds "<version in 16 hex digits>:<data>". A write has three arguments: the expected
-- head ('' for no record), the earliest time in microseconds, and the new value ('' to delete).
-- A read has none. The reply is the time, and then for each key 1 if its write was applied, 0 if
-- it is absent, its value, or {message} if it cannot be read.
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local reply = {now}
for i, key in ipairs(KEYS) do
	local value = redis.pcall('GET', key)
	local expect, new = ARGV[3 * i - 2], ARGV[3 * i]
	if type(value) == 'table' then
		value = {value.err}
	elseif expect == (value and string.sub(value, 1, 17) or '') and value ~= '' and now >= tonumber(ARGV[3 * i - 1]) then
		if new == '' then
			redis.call('DEL', key)
		else
			redis.call('SET', key, new)
		end
		value = 1
	end
	reply[i + 1] = value or 0
end
return reply
