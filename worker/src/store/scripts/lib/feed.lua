-- Each client's results in the order of their numbers, for as long as `retention`. feed.lua reads them.
--
--   feed:<client>        a job's key, which stands for its latest result; or a line break and an earlier one's notice
--   rejections:<client>  when, the owner, a line break and the event, for each job that has no record
--   rejected             the clients that have any, by the time of their oldest
--   feeds                `retired:<client>` and `dropped:<client>`: the last number to have gone for its age, and for
--                        lack of room; `bytes:<client>`: the size of its rejections
--
-- An owner's results are in the first two once more, under the client's name scoped to that owner.

local Feed = {}

-- A client can be rejected without end. Its oldest rejections then make room, and none of its other results.
local MOST_REJECTION_BYTES = 4 * 2 ^ 20

function Feed.number(field, client)
  return tonumber(on('HGET', 'feeds', field .. ':' .. client)) or 0
end

local function feeds_of(client, owner)
  return { client, client and owner and scoped(owner, client) }
end

function Feed.of(job)
  return feeds_of(job.client, owner_of(job.key))
end

-- For a job that has just got a result.
function Feed.add(job)
  for _, feed in ipairs(Feed.of(job)) do
    set_score('feed:' .. feed, job.key, job.result)
  end
end

-- For a job whose result is about to go. Its `notice` takes its place, if there is one.
function Feed.replace(job, notice)
  for _, feed in ipairs(Feed.of(job)) do
    if on('ZREM', 'feed:' .. feed, job.key) == 1 and notice then
      notice.about.job.outcome = Job.text(job, 'summary') or notice.about.job.outcome
      set_score('feed:' .. feed, '\n' .. cjson.encode(notice), job.result)
    end
  end
end

-- Forgets the feed's results up to this number. Owners go by their client's `retired`, so that none leaves a trace.
function Feed.retire(feed, number)
  local count = on('ZCOUNT', 'feed:' .. feed, '-inf', number)
  if count > 0 then
    on('ZREMRANGEBYRANK', 'feed:' .. feed, 0, count - 1)
  end
  if not owner_of(feed) and number > Feed.number('retired', feed) then
    on('HSET', 'feeds', 'retired:' .. feed, number)
  end
end

-- Returns its number, and how many bytes of rejections are left.
local function remove_oldest_rejection(client)
  local rows = on('ZRANGE', 'rejections:' .. client, 0, 1, 'WITHSCORES')
  for _, feed in ipairs(feeds_of(client, rows[1]:match('^%d+ ([^\n]+)\n'))) do
    on('ZREM', 'rejections:' .. feed, rows[1])
  end
  set_score('rejected', client, rows[3] and tonumber(rows[3]:match('^%d+')))
  return tonumber(rows[2]), on('HINCRBY', 'feeds', 'bytes:' .. client, -#rows[1])
end

function Feed.add_rejection(client, owner, event)
  local entry = string.format('%d ', now) .. (owner or '') .. '\n' .. event
  if not on('ZSCORE', 'rejections:' .. client, entry) then
    local position = next_in_sequence()
    for _, feed in ipairs(feeds_of(client, owner)) do
      on('ZADD', 'rejections:' .. feed, position, entry)
    end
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
