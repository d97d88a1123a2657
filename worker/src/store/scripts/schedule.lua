-- Lets one worker at a time fire a schedule. `schedules` has the JSON of each, by its name:
--
--   since      when a worker first had its timetable; `former` is the one before
--   seen       when one last did
--   fired      every firing that was due up to this time has begun, or has been missed
--   last       the latest that began: when it was `due`, its `batch`, its `state`, and while it is being submitted
--              the `token` and `lease` of the worker that does so
--   succeeded  when the latest that succeeded was due; `missed` likewise
--
-- A firing's keys follow from its time. So one that is submitted again, after a crash or a loss, adds nothing.
-- A recovery brings none of this back, but it does `firings`, which has the batch of each schedule's latest job.

local FORGOTTEN_AFTER = 30 * 24 * 3600000
-- Workers whose timetables differ take turns at least this often.
local LONGEST_DISPUTE = 5 * 60000

-- Takes over how the last firing's batch stands. A retry can still turn a failure into a success.
local function settle(schedule)
  local last = schedule.last
  local batch = last and last.state ~= 'submitting' and Batch.load(last.batch)
  if batch and Batch.is_unfinished(batch.id) then
    last.state = batch.paused and 'paused' or 'running'
  elseif batch then
    last.state = (last.error or batch.failed + batch.skipped > 0) and 'failed' or 'succeeded'
  elseif last and last.state ~= 'submitting' and last.state ~= 'succeeded' then
    last.state = 'failed'
  end
  if last and last.state == 'succeeded' then
    schedule.succeeded = last.due
  end
  return schedule
end

local function is_over(last)
  return not last or last.state == 'succeeded' or last.state == 'failed'
end

local verbs = {}

local function timetable(outline)
  return outline.cron .. ' ' .. outline.time_zone
end

function verbs.look(schedule)
  local old, new = schedule.outline and timetable(schedule.outline), timetable(args.outline)
  local loss = Epoch.marker.loss
  if not old and loss and now - (loss.recovered or now) < args.catch_up then
    -- It may not be new at all.
    schedule.fired = now - args.catch_up
  elseif old and old ~= new then
    -- A time that has passed was never due.
    if schedule.former ~= new or now - schedule.swapped > LONGEST_DISPUTE then
      schedule.since, schedule.fired = now, now
    end
    schedule.former, schedule.swapped = old, now
  end
  schedule.outline = args.outline
end

function verbs.miss(schedule)
  if schedule.fired == args.fired then
    schedule.fired, schedule.missed = args.up_to, args.due
  end
end

function verbs.begin(schedule)
  local latest = on('HGET', 'firings', args.name)
  local is_free = is_over(schedule.last) and not (latest and latest ~= args.batch and Batch.is_unfinished(latest))
  if schedule.fired == args.fired and args.due <= now and is_free then
    schedule.fired = args.due
    schedule.last = { due = args.due, batch = args.batch, state = 'submitting', lease = 0 }
  end
end

-- Takes or renews the lease on submitting the last firing.
function verbs.hold(schedule)
  local last = schedule.last
  if last and last.state == 'submitting' and (last.token == args.token or last.lease <= now) then
    last.token, last.lease, last.error = args.token, now + args.lease, args.error or last.error
  end
end

function verbs.finish(schedule)
  local last = schedule.last
  if last and last.state == 'submitting' and last.token == args.token then
    last.state, last.error, last.token, last.lease = 'running', args.error, nil, nil
  end
end

local function list()
  local all = {}
  for name, text in pairs(hash_at('schedules')) do
    local schedule = cjson.decode(text)
    if schedule.seen < now - FORGOTTEN_AFTER then
      on('HDEL', 'schedules', name)
      on('HDEL', 'firings', name)
    else
      all[name] = settle(schedule)
    end
  end
  return all
end

return Script.run(function()
  if args.verb == 'list' then
    return list()
  end
  local schedule = settle(cjson.decode(on('HGET', 'schedules', args.name) or 'false') or { since = now, fired = now })
  verbs[args.verb](schedule)
  schedule.seen = now
  if schedule.outline then
    on('HSET', 'schedules', args.name, cjson.encode(settle(schedule)))
  end
  return { [args.name] = schedule }
end)
