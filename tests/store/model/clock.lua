-- Put before each script by the test's clock, which also adds the time as a last argument.
-- The script then sees that time, and its keys expire by it.

local redis = (function(server)
  local time, expiries = tonumber(ARGV[#ARGV]), 'expiries'
  for _, key in ipairs(server.call('ZRANGEBYSCORE', expiries, '-inf', time)) do
    server.call('DEL', key)
    server.call('ZREM', expiries, key)
  end

  local function call(...)
    local command, key, value, option, lifetime = ...
    if command == 'TIME' then
      return { math.floor(time / 1000), time % 1000 * 1000 }
    elseif command == 'SET' and option == 'PX' then
      server.call('ZADD', expiries, time + lifetime, key)
      return server.call('SET', key, value)
    end
    return server.call(...)
  end
  return setmetatable({ call = call }, { __index = server })
end)(redis)
