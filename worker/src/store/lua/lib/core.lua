-- Every script is these library files, one operation, and `Script.run`. It gets the namespace and
-- one JSON argument, and returns JSON. A caller may lose the reply, so each is safe to repeat.

local Script, Job, Target, Line, Gate, Batch, Outbox = {}, {}, {}, {}, {}, {}, {}

local prefix = ARGV[1] .. ':'
local args = cjson.decode(ARGV[2])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

-- A command on one key of the namespace. Users' text only ever comes last in a key's name.
local function on(command, name, ...)
  return redis.call(command, prefix .. name, ...)
end

local function first(sorted_set)
  return on('ZRANGE', sorted_set, 0, 0)[1]
end

-- cjson writes an empty list as {}.
local function unless_empty(list)
  return list[1] ~= nil and list or nil
end

local function earliest(a, b)
  return a and b and math.min(a, b) or a or b
end

local function next_score(sorted_set)
  return tonumber(on('ZRANGEBYSCORE', sorted_set, '(' .. now, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)[2])
end

-- The epoch marker is written once. If it is missing, Redis has forgotten everything.
local epoch = cjson.decode(on('GET', 'epoch') or 'false')

local function save_epoch()
  on('SET', 'epoch', cjson.encode(epoch))
end

function Script.run(operation, makes_epoch)
  if not makes_epoch and (not epoch or (args.epoch and args.epoch ~= epoch.id)) then
    return redis.error_reply('NOEPOCH Redis has lost its data')
  end
  local result = operation()
  Gate.review_all()
  Batch.flush()
  Job.flush()
  Target.flush()
  return cjson.encode({ result = result, now = now, notices = Outbox.filled })
end
