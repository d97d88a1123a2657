-- Each client's results in the order of their numbers, for as long as `retention`. feed.lua reads them.
--
--   feed:<client>        a job's key, which stands for its latest result; or a line break and an earlier one's notice
--   rejections:<client>  when, and the event, for each job that has no record
--   rejected             the clients that have any, by the time of their oldest
--   feeds                `retired:<client>` and `dropped:<client>`: the last number to have gone for its age, and for
--                        lack of room; `bytes:<client>`: the size of its rejections

local Feed = {}

-- A client can be rejected without end. Its oldest rejections then make room, and none of its other results.
local MOST_REJECTION_BYTES = 4 * 2 ^ 20

function Feed.number(field, client)
  return tonumber(on('HGET', 'feeds', field .. ':' .. client)) or 0
end

-- For a job that has just got a result.
function Feed.add(job)
  if job.client then
    set_score('feed:' .. job.client, job.key, job.result)
  end
end

-- Returns whether the job's result was there.
function Feed.remove(job)
  return job.client and on('ZREM', 'feed:' .. job.client, job.key) == 1
end

-- For a job whose result is about to be replaced.
function Feed.keep(job, notice)
  if Feed.remove(job) then
    notice.about.job.outcome = Job.text(job, 'summary') or notice.about.job.outcome
    set_score('feed:' .. job.client, '\n' .. cjson.encode(notice), job.result)
  end
end

-- Forgets the client's results up to this number.
function Feed.retire(client, number)
  local count = on('ZCOUNT', 'feed:' .. client, '-inf', number)
  if count > 0 then
    on('ZREMRANGEBYRANK', 'feed:' .. client, 0, count - 1)
  end
  if number > Feed.number('retired', client) then
    on('HSET', 'feeds', 'retired:' .. client, number)
  end
end

-- Returns its number, and how many bytes of rejections are left.
local function remove_oldest_rejection(client)
  local rows = on('ZRANGE', 'rejections:' .. client, 0, 1, 'WITHSCORES')
  on('ZREMRANGEBYRANK', 'rejections:' .. client, 0, 0)
  set_score('rejected', client, rows[3] and tonumber(rows[3]:match('^%d+')))
  return tonumber(rows[2]), on('HINCRBY', 'feeds', 'bytes:' .. client, -#rows[1])
end

function Feed.add_rejection(client, event)
  local entry = string.format('%d ', now) .. event
  if on('ZADD', 'rejections:' .. client, 'NX', next_in_sequence(), entry) == 1 then
    on('ZADD', 'rejected', 'NX', now, client)
    local bytes = on('HINCRBY', 'feeds', 'bytes:' .. client, #entry)
    while bytes > MOST_REJECTION_BYTES do
      local number
      number, bytes = remove_oldest_rejection(client)
      on('HSET', 'feeds', 'dropped:' .. client, number)
    end
  end
end

-- Forgets the rejections up to this time, and returns whether there may be more.
function Feed.retire_rejections(time)
  local has_time = budget(400)
  while has_time() do
    local client = on('ZRANGEBYSCORE', 'rejected', '-inf', time, 'LIMIT', 0, 1)[1]
    if not client then
      return false
    end
    Feed.retire(client, (remove_oldest_rejection(client)))
  end
  return true
end

return Feed
