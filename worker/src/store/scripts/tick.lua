-- What the passing of time does: timers fire, windows open, looks fall due, and old records are retired or trimmed.

local RETIRING_BUDGET, TRIMMED_AT_ONCE = 800, 50

-- `retained` lists each result that has been published: when, its number, and its job. That may have a later one.
-- Notes the last number for each feed in `retired`.
local function retire_jobs(retired)
  local has_time = budget(RETIRING_BUDGET)
  while has_time() do
    local out, result, key = (on('LINDEX', 'retained', 0) or ''):match('(%d+) (%d+) (.+)')
    if not out or tonumber(out) > now - args.retention then
      return false
    end
    on('LTRIM', 'retained', 1, -1)
    local job = Job.load(key)
    for _, feed in ipairs(job and Feed.of(job) or {}) do
      retired[feed] = math.max(retired[feed] or 0, tonumber(result))
    end
    local is_current = job and job.state == 'ended' and job.result == tonumber(result)
    if is_current and job.batch and Batch.is_unfinished(job.batch) then
      -- A rollout that is submitted again must find its keys, however long it has been paused.
      on('RPUSH', 'retained', string.format('%d %s %s', now, result, key))
    elseif is_current then
      Epoch.marker.retired = math.max(Epoch.marker.retired, job.ended)
      Lifecycle.retire(job)
    end
  end
  return true
end

-- Returns whether there may be more.
local function retire()
  local retired = {}
  local has_more = retire_jobs(retired)
  for feed, number in pairs(retired) do
    Feed.retire(feed, number)
  end
  return has_more or Feed.retire_rejections(now - args.retention)
end

-- Gives the broker copies of all that is unfinished, when it has none. They hold up no event or write for long.
local function copy_some()
  local cursor = Epoch.marker.copying
  if cursor and not on('LINDEX', 'outbox', 100) then
    local has_more = Sweep.some({ 'in_doubt', unpack(Sweep.UNFINISHED) }, cursor, function(job)
      Outbox.hold(Copy.of_job(job))
    end)
    Epoch.marker.copying = has_more and cursor or nil
    Epoch.save()
  end
  return Epoch.marker.copying and now + 50
end

return Script.run(function()
  Review.fire_timers(Lifecycle.review)
  Review.catch_up()
  for _, name in ipairs(on('SMEMBERS', 'targets')) do
    if on('EXISTS', 'window-queue:' .. name) == 1 and Target.window(Target.load(name)) then
      Review.first_of('window-queue:' .. name)
    end
    if Pin.due(name, 1)[1] then
      Pin.call_for_looks(name)
    end
  end
  Review.run(Lifecycle.review)
  if not Review.is_behind() then
    Batch.finish_resuming()
    Review.run(Lifecycle.review)
  end
  -- A review that is still to come may need to know how a job ended.
  local retired, more = Epoch.marker.retired, Review.is_behind() or retire()
  more = Retention.trim(TRIMMED_AT_ONCE) or more
  more = History.drop_some(args.history) or more
  Refusals.expire()
  if Epoch.marker.retired ~= retired then
    Epoch.save()
  end
  local next_copies = copy_some()
  Outbox.filled = Outbox.filled or on('EXISTS', 'outbox') == 1 and 'urgent' or nil
  local next_timer = more and now or tonumber(on('ZRANGE', 'timers', 0, 0, 'WITHSCORES')[2])
  return {
    epoch = Epoch.marker.id, next = earliest(next_timer, next_copies), confirmed = Outbox.confirmed(),
    replies_are_due = on('ZCOUNT', 'late-queues', '-inf', now) > 0,
  }
end)
