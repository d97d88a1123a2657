-- Hands out leases on one target, within its limits.

-- With this many normal jobs started in a row, a waiting bulk job gets a turn.
local BULK_TURN = 4
-- Lets a rate above one job a millisecond be reached by a worker that wakes a little late.
local RATE_SLACK = 10
local MOST_LOOKS = 200
-- A claim ends once its large jobs weigh this much.
local MOST_WEIGHT = 2 ^ 19
-- A job that has written may owe its VM a start, so it can overdraw the worker's room by this much.
local RESERVE = 4 * 2 ^ 20

local target
local claims, looks, weight = {}, 0, 0

-- Any room will do, or the largest jobs would never find enough.
local function fits(job)
  return not job.weight or args.room + (job.written and RESERVE or 0) > weight
end

-- The first job that is due and is `wanted`, passing over any that only a later release can read, or that
-- this worker has no room for.
local function first_due(set, wanted)
  for skipped = 0, MOST_LOOKS do
    local ticket = on('ZRANGEBYSCORE', set .. ':' .. target.name, '-inf', now, 'LIMIT', skipped, 1)[1]
    local job = ticket and Job.of(ticket)
    if not job or job.v <= FORMAT and fits(job) and (not wanted or wanted(job)) then
      return job
    end
  end
end

local function has_capacity()
  looks = looks + 1
  return #claims < args.most and looks <= MOST_LOOKS and weight < MOST_WEIGHT
end

local function hand_out(job)
  Lock.stop_waiting(job)
  Turn.stop_waiting(job)
  Job.enter(job, 'claimed')
  job.token, job.worker = args.nonce .. ':' .. #claims, args.worker
  job.claimed_at, job.started, job.revision = now, job.started or now, 0
  set_score('running:' .. target.name, Job.ticket(job), now + args.lease)
  -- A job that waits for the platform is woken again and again, and would fill its timeline.
  if not job.waiting then
    job.step = nil
    Job.note(job, job.status == 'running' and 'resumed' or 'running', args.worker)
  end
  if job.status ~= 'running' then
    job.attempts = (job.failed_attempts or 0) + 1
    Lifecycle.set_status(job, 'running')
    Outbox.announce(job)
  end
  weight = weight + (job.weight or 0)
  table.insert(claims, {
    key = job.key, token = job.token, head = Job.text(job, 'head'), body = Job.text(job, 'body'),
    journal = Job.text(job, 'journal'), deadline = job.deadline, crashes = job.crashes,
    cancelled = job.cancelled_by and true, reopened = job.reopened, weight = job.weight,
    outside_window = job.windowed and not Target.window(target) or nil,
  })
end

-- Jobs that have a slot and no live lease. They go on even while the target is paused.
local function resume()
  while has_capacity() do
    local job = first_due('running')
    if not job then
      return
    end
    if job.state == 'claimed' then
      job.crashes, job.waiting = (job.crashes or 0) + 1, nil
      Job.note(job, 'abandoned', job.worker)
    end
    if job.occupying then
      hand_out(job)
    else
      Lifecycle.put_back(job, job.due)
    end
  end
end

-- Returns the job, its priority, and whether a bulk job could have had the slot.
local function choose(any_bulk)
  local bulk = any_bulk and Target.has_free_bulk_slot(target) and first_due('due:bulk')
  local normal = not (bulk and Target.number(target, 'streak') >= BULK_TURN) and first_due('due:normal')
  return normal or bulk, normal and 'normal' or 'bulk', bulk
end

-- A wake-up is not a start, so the rate limit lets it pass.
local function choose_wake_up()
  local job = first_due('waiting', function(job)
    return Line.priority(job) == 'normal' or Target.has_free_bulk_slot(target)
  end)
  return job, job and Line.priority(job)
end

-- A wake-up falls due later than the whole backlog, so after each start one of the same priority may go first.
-- The next turn is again that of the job that has been due longest, so starts do not starve either.
local function wake_up_in_turn(priority)
  return target['wake_up_turn:' .. priority] and first_due('waiting', function(job)
    return Line.priority(job) == priority
  end)
end

local function pass_turn(job, priority)
  local field, turn = 'wake_up_turn:' .. priority, not job.waiting and '1' or nil
  if target[field] ~= turn then
    Target.set(target, field, turn)
  end
end

local started

-- The next job that has started and is due. The queues will not serve, where it may be behind any number of new ones.
local function choose_started()
  if not started then
    started = {}
    for _, status in ipairs({ 'retrying', 'running' }) do
      for _, key in ipairs(on('ZREVRANGE', 'index:status:' .. status, 0, -1)) do
        table.insert(started, key)
      end
    end
  end
  while #started > 0 do
    local job = Job.load(table.remove(started))
    if job and job.v <= FORMAT and fits(job) and job.target == target.name and job.state == 'in_line'
      and (job.waiting or State.has_started(job)) and Line.head(job) == job and job.due and job.due <= now
      and (Line.priority(job) == 'normal' or Target.has_free_bulk_slot(target)) then
      return job, Line.priority(job)
    end
  end
end

-- Gives free slots to the jobs that are due. Returns when the rate limit ends, if that holds one back.
local function start()
  local interval, held_until = target.settings.interval, nil
  local free, any_bulk = Target.free_slots(target), on('EXISTS', 'due:bulk:' .. target.name) == 1
  while free > 0 and has_capacity() do
    local job, priority, bulk_waits = (args.only_started and choose_started or choose)(any_bulk)
    if job and not job.waiting and Target.is_rate_limited(target) then
      held_until = math.ceil(Target.number(target, 'next_start'))
      job, priority, bulk_waits = choose_wake_up()
    elseif job and not job.waiting and not args.only_started then
      job = wake_up_in_turn(priority) or job
    end
    if not job then
      break
    end
    -- Its deadline, window or batch may have closed while it waited.
    if not Gate.lets_start(job) then
      Lifecycle.review(job)
    else
      free = free - 1
      Line.take_slot(job, priority)
      pass_turn(job, priority)
      if bulk_waits then
        Target.set(target, 'streak', priority == 'bulk' and 0 or Target.number(target, 'streak') + 1)
      end
      if interval and not job.waiting then
        Target.set(target, 'next_start', math.max(Target.number(target, 'next_start'), now - RATE_SLACK) + interval)
      end
      hand_out(job)
    end
  end
  return held_until
end

return Script.run(function()
  target = Target.load(args.target)
  local quiet_until = math.max(Epoch.marker.paused_until, Target.number(target, 'throttled_until'))
  if now < quiet_until then
    return { next = quiet_until }
  end
  if target.down or target['out:' .. args.worker] then
    return {}
  end

  resume()
  local soonest = not target.paused_by and start() or nil
  for _, set in ipairs({ 'running:', 'due:normal:', 'due:bulk:' }) do
    soonest = earliest(soonest, next_score(set .. target.name))
  end
  local more = #claims == args.most or looks > MOST_LOOKS or weight >= MOST_WEIGHT
  return { claims = unless_empty(claims), next = more and now or soonest }
end)
