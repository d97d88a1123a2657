-- Reads all that a namespace holds. Sets, sorted sets and hashes alike become maps.

local prefix = ARGV[1] .. ':'
local dump = { jobs = {}, batches = {}, outbox = {}, collections = {} }

local function map_of(list, step)
  local map = {}
  for i = 1, #list, step do
    map[list[i]] = step == 2 and list[i + 1] or ''
  end
  return map
end

for _, key in ipairs(redis.call('KEYS', prefix .. '*')) do
  local name, kind = key:sub(#prefix + 1), redis.call('TYPE', key).ok
  if name:find('^job:') then
    local job = cjson.decode(redis.call('HGET', key, 'state'))
    job.journal = redis.call('HGET', key, 'journal') or nil
    dump.jobs[name:sub(5)] = job
  elseif name:find('^batch:') then
    local batch = cjson.decode(redis.call('GET', key))
    batch.canaries = {}
    for vm, score in pairs(map_of(redis.call('ZRANGE', prefix .. 'canaries:' .. batch.id, 0, -1, 'WITHSCORES'), 2)) do
      batch.canaries[vm] = score == '0' and 'trying' or tonumber(score) == (batch.since or 0) + 1 and 'proven' or nil
    end
    dump.batches[name:sub(7)] = batch
  elseif name == 'outbox' then
    for place, text in ipairs(redis.call('LRANGE', key, 0, -1)) do
      local notice = cjson.decode(text)
      local _, what = next(notice.about)
      dump.outbox[notice.id:match('%d+$')] = {
        place = place, key = what.head and cjson.decode(what.head).key, status = what.status,
      }
    end
  elseif kind == 'set' then
    dump.collections[name] = map_of(redis.call('SMEMBERS', key), 1)
  elseif kind == 'zset' then
    dump.collections[name] = map_of(redis.call('ZRANGE', key, 0, -1, 'WITHSCORES'), 2)
  elseif kind == 'hash' then
    dump.collections[name] = map_of(redis.call('HGETALL', key), 2)
  end
end
return cjson.encode(dump)
