-- What every script starts with. A script is this file, the other modules of this folder, and one operation.
--
-- It is given the namespace, the worker's stored format, one JSON argument and the furthest mark that the worker has
-- seen, and it returns JSON. Long texts that it only passes on follow, both ways, which spares quoting them. A caller
-- may lose the reply, so every script is safe to repeat.
--
-- A command costs far more than the Lua around it. So a script serves many jobs, reads each thing once,
-- and writes what they share once, at its end.

local prefix, FORMAT, args = ARGV[1] .. ':', tonumber(ARGV[2]), cjson.decode(ARGV[3])
local worker_mark = ARGV[4] ~= '' and cjson.decode(ARGV[4]) or nil
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function given_text(number)
  return ARGV[4 + number]
end

-- Lua can pass only so many arguments.
local function call_in_parts(command, name, list)
  for from = 1, #list, 1000 do
    redis.call(command, prefix .. name, unpack(list, from, math.min(from + 999, #list)))
  end
end

-- Redis serves nobody while a script runs, and its clock stands still. So a script counts its work, in units of
-- about one command, and each loop that could be long has a budget.
local BYTES_IN_A_UNIT = 2048
local work = 0

local function spend(units)
  work = work + units
end

-- Returns a function that says whether less than this has been spent since.
local function budget(units)
  local limit = work + units
  return function()
    return work < limit
  end
end

local unwritten_scores = {}

-- ZADD, or ZREM if there is no score, put off until the set is next used or the script ends.
local function set_score(sorted_set, member, score)
  unwritten_scores[sorted_set] = unwritten_scores[sorted_set] or {}
  unwritten_scores[sorted_set][member] = score or false
  spend(0.5)
end

local function write_scores(sorted_set)
  local added, removed = {}, {}
  for member, score in pairs(unwritten_scores[sorted_set]) do
    if score then
      added[#added + 1], added[#added + 2] = score, member
    else
      removed[#removed + 1] = member
    end
  end
  unwritten_scores[sorted_set] = nil
  call_in_parts('ZADD', sorted_set, added)
  call_in_parts('ZREM', sorted_set, removed)
end

-- A command on one key of the namespace. Users' text only ever comes last in a key's name.
local function on(command, name, ...)
  if unwritten_scores[name] then
    write_scores(name)
  end
  local reply = redis.call(command, prefix .. name, ...)
  spend(type(reply) == 'string' and 1 + #reply / BYTES_IN_A_UNIT or 1)
  return reply
end

-- An owner's keys and batch ids are stored behind the owner and a tab, which no name can hold.
local function scoped(owner, name)
  return owner and owner .. '\t' .. name or name
end

local function owner_of(id)
  return (id:match('^(.*)\t'))
end

local function name_of(id)
  return (id:match('[^\t]*$'))
end

local function hash_at(name)
  local hash, fields = {}, on('HGETALL', name)
  for i = 1, #fields, 2 do
    hash[fields[i]] = fields[i + 1]
  end
  return hash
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

local sequence, stored_sequence

local function latest_in_sequence()
  stored_sequence = stored_sequence or tonumber(on('GET', 'sequence') or 0)
  return sequence or stored_sequence
end

local function skip_sequence_to(number)
  sequence = number
  return sequence
end

local function next_in_sequence()
  return skip_sequence_to(latest_in_sequence() + 1)
end

local function flush_deferred_writes()
  for sorted_set in pairs(unwritten_scores) do
    write_scores(sorted_set)
  end
  if sequence then
    on('SET', 'sequence', sequence)
  end
end
