-- Keeps the replies that their queues have yet to take. The texts are those replies, each a job's key or nothing, a
-- line break, and the worker's JSON.
--
--   late:<queue>  its replies, in order
--   late-queues   when each queue is next tried; while a worker tries it, when another may take over
--   late-sizes    the bytes of each queue's replies; `late-bytes` is their sum

local MOST_BYTES = 32 * 2 ^ 20
local MOST_AT_ONCE, LARGEST_HANDOUT = 100, 2 ^ 20
-- About what Redis needs for an entry, and for a queue that has no other.
local OVERHEAD = 512

local total, given_up = 0, 0

local function count(queue, bytes)
  local size = (tonumber(on('ZSCORE', 'late-sizes', queue)) or 0) + bytes
  set_score('late-sizes', queue, size > 0 and size or nil)
  if size <= 0 then
    set_score('late-queues', queue, nil)
  end
  total = total + bytes
end

local function key_of(text)
  return text:match('^[^\n]*')
end

local function remove(queue, text)
  on('ZREM', 'late:' .. queue, text)
  count(queue, -#text - OVERHEAD)
end

local function give_up(queue, text, why)
  remove(queue, text)
  given_up = given_up + 1
  local job = Job.load(key_of(text))
  if job then
    Job.note(job, 'reply_lost', queue .. ': ' .. why)
  end
end

local verbs = {}

-- The queue with the most replies makes room, so one that is mistyped costs no other anything.
function verbs.postpone()
  for i, queue in ipairs(args.queues) do
    if on('ZADD', 'late:' .. queue, 'NX', next_in_sequence(), given_text(i)) == 1 then
      count(queue, #given_text(i) + OVERHEAD)
      on('ZADD', 'late-queues', 'NX', now, queue)
    end
  end
  while total > MOST_BYTES do
    local queue = on('ZREVRANGE', 'late-sizes', 0, 0)[1]
    give_up(queue, first('late:' .. queue), 'too many replies were waiting for it')
  end
end

-- A queue may refuse one reply and take the next, so a job's later result waits until its earlier one has gone.
function verbs.take()
  local queue = on('ZRANGEBYSCORE', 'late-queues', '-inf', now, 'LIMIT', 0, 1)[1]
  if not queue then
    return nil
  end
  set_score('late-queues', queue, now + args.turn)
  local numbers, texts, bytes, has_reply = {}, {}, 0, {}
  for rank = 0, MOST_AT_ONCE - 1 do
    local row = bytes < LARGEST_HANDOUT and on('ZRANGE', 'late:' .. queue, rank, rank, 'WITHSCORES') or {}
    if not row[1] then
      break
    elseif not has_reply[key_of(row[1])] then
      has_reply[key_of(row[1])] = key_of(row[1]) ~= ''
      numbers[#numbers + 1], texts[#texts + 1] = tonumber(row[2]), row[1]
    end
    bytes = bytes + #row[1]
  end
  return { queue = queue, numbers = numbers }, texts
end

function verbs.settle()
  local queue = args.queue
  on('ZADD', 'late-queues', 'XX', now + args.delay, queue)
  for _, ended in ipairs(args.ended) do
    local text = on('ZRANGEBYSCORE', 'late:' .. queue, ended.number, ended.number)[1]
    if text and ended.failure then
      give_up(queue, text, ended.failure)
    elseif text then
      remove(queue, text)
    end
  end
end

return Script.run(function()
  local before = tonumber(on('GET', 'late-bytes')) or 0
  total = before
  local taken, texts = verbs[args.verb]()
  if total ~= before and total > 0 then
    on('SET', 'late-bytes', total)
  elseif total ~= before then
    on('DEL', 'late-bytes')
  end
  return { taken = taken, given_up = given_up }, texts
end)
