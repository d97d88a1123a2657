-- The latest refusals, so that a message which comes again, because its admitter died, gets the same answer.
--
-- `refusals` lists when, the job's fingerprint, and the failure. Only a message that was never acknowledged comes
-- again, so the list need only be some times longer than the intake's prefetch.

local Refusals = {}

local MOST = 1024
local LIFETIME = 600000

local earlier

function Refusals.find(digest)
  if not earlier then
    earlier = {}
    for _, entry in ipairs(on('LRANGE', 'refusals', 0, -1)) do
      local at, refused, failure = entry:match('^(%d+) (%S+) (.*)')
      earlier[refused] = now - tonumber(at) < LIFETIME and failure or nil
    end
  end
  return earlier[digest] and cjson.decode(earlier[digest])
end

function Refusals.add(digest, failure)
  local json = cjson.encode(failure)
  if on('RPUSH', 'refusals', string.format('%d %s %s', now, digest, json)) > MOST then
    on('LTRIM', 'refusals', -MOST, -1)
  end
  if earlier then
    earlier[digest] = json
  end
end

function Refusals.expire()
  local latest = on('LINDEX', 'refusals', -1)
  if latest and now - tonumber(latest:match('^%d+')) >= LIFETIME then
    on('DEL', 'refusals')
  end
end

return Refusals
