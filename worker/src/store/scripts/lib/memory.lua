-- How full Redis is, and what keeps a reply from filling a worker.
--
-- Redis lets these scripts write even past `maxmemory`, so that no job is left half done. What keeps it from
-- getting there is that admission refuses new jobs earlier.

local Memory = {}

-- The rest is for the journals, results and events of the jobs that were admitted.
local SHARE_FOR_NEW_JOBS = 0.8

local usage

-- In bytes. Without `maxmemory` the limit is the machine's memory, and it is 0 if the server tells neither.
function Memory.usage()
  if not usage then
    local info = redis.call('INFO', 'memory')
    local function field(name)
      local _, colon = info:find('\n' .. name .. ':', 1, true)
      return colon and tonumber(info:match('^%d+', colon + 1)) or 0
    end
    local limit = field('maxmemory') > 0 and field('maxmemory') or field('total_system_memory')
    usage = {
      used = math.max(field('used_memory') - field('mem_not_counted_for_evict'), 0),
      limit = limit,
      full_at = math.floor(limit * SHARE_FOR_NEW_JOBS),
    }
  end
  return usage
end

function Memory.has_room_for(bytes)
  local memory = Memory.usage()
  return memory.limit == 0 or memory.used + bytes <= memory.full_at
end

-- About how many bytes some JSON takes in the worker that parses it, where each map takes far more than its text.
function Memory.footprint(json)
  local bytes, brace = #json, json:find('{', 1, true)
  while brace do
    bytes, brace = bytes + 512, json:find('{', brace + 1, true)
  end
  return bytes
end

return Memory
