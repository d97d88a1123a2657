-- Hands out leases on one target, within its limits.
-- args: target, worker, nonce, most, lease, format

-- With this many normal jobs started in a row, a waiting bulk job gets a turn.
local BULK_TURN = 4
-- Lets a rate above one job a millisecond be reached by a worker that wakes a little late.
local RATE_SLACK = 10
local MOST_LOOKS = 200

local target = epoch and Target.load(args.target)
local claims, looks = {}, 0

-- The first job that is due, passing over any that only a later release can read.
local function first_due(set)
  for skipped = 0, MOST_LOOKS do
    local ticket = on('ZRANGEBYSCORE', set .. ':' .. target.name, '-inf', now, 'LIMIT', skipped, 1)[1]
    local job = ticket and Job.of(ticket)
    if not job or job.v <= args.format then
      return job
    end
  end
end

local function has_capacity()
  looks = looks + 1
  return #claims < args.most and looks <= MOST_LOOKS
end

local function lease(job)
  job.token, job.worker = args.nonce .. ':' .. #claims, args.worker
  job.claimed, job.started, job.revision, job.error, job.sending = now, job.started or now, 0, nil, nil
  set_score('running:' .. target.name, Job.ticket(job), now + args.lease)
  Job.note(job, job.status == 'running' and 'resumed' or 'running', args.worker)
  if job.status ~= 'running' then
    job.attempts = (job.failed_attempts or 0) + 1
    Job.set_status(job, 'running')
    Outbox.announce(job)
  end
  table.insert(claims, {
    key = job.key, token = job.token, head = Job.text(job, 'head'), body = Job.text(job, 'body'),
    journal = Job.text(job, 'journal'), deadline = job.deadline, crashes = job.crashes,
    cancelled = job.cancelled_by and true,
  })
end

-- Jobs that have a slot and no worker. They go on even while the target is paused.
local function resume()
  while has_capacity() do
    local job = first_due('running')
    if not job then
      return
    end
    if job.token then
      job.crashes = (job.crashes or 0) + 1
      Job.note(job, 'abandoned', job.worker)
    end
    if job.occupying then
      lease(job)
    else
      Line.put_back(job, job.due)
    end
  end
end

local function choose(any_bulk)
  local settings = target.settings
  local bulk = any_bulk
    and on('SCARD', 'running-bulk:' .. target.name) < settings.max_concurrent - settings.reserved_slots
    and first_due('due:bulk')
  local normal = not (bulk and Target.number(target, 'streak') >= BULK_TURN) and first_due('due:normal')
  return normal or bulk, normal and 'normal' or 'bulk', bulk
end

local function start()
  local interval = target.settings.interval
  local free, any_bulk = Target.free_slots(target), on('EXISTS', 'due:bulk:' .. target.name) == 1
  while free > 0 and has_capacity() do
    local job, priority, bulk_waits = choose(any_bulk)
    if not job then
      return
    end
    if interval and Target.number(target, 'next_start') > now then
      return math.ceil(Target.number(target, 'next_start'))
    end
    -- Its deadline, window or batch may have closed while it waited.
    if not Gate.is_open(job) then
      Gate.review(job)
    else
      free = free - 1
      on('ZREM', 'due:' .. priority .. ':' .. target.name, Job.ticket(job))
      if priority == 'bulk' then
        on('SADD', 'running-bulk:' .. target.name, Job.ticket(job))
      end
      if bulk_waits then
        Target.set(target, 'streak', priority == 'bulk' and 0 or Target.number(target, 'streak') + 1)
      end
      if interval then
        Target.set(target, 'next_start', math.max(Target.number(target, 'next_start'), now - RATE_SLACK) + interval)
      end
      lease(job)
    end
  end
end

return Script.run(function()
  local quiet_until = math.max(epoch.paused_until, Target.number(target, 'throttled_until'))
  if now < quiet_until then
    return { next = quiet_until }
  end
  if target.down then
    local probe = now >= Target.number(target, 'probe_at')
    if probe then
      Target.set(target, 'probe_at', now + args.lease)
    end
    return { probe = probe, next = Target.number(target, 'probe_at') }
  end

  resume()
  local soonest = not target.paused_by and start() or nil
  for _, set in ipairs({ 'running:', 'due:normal:', 'due:bulk:' }) do
    soonest = earliest(soonest, next_score(set .. target.name))
  end
  local more = #claims == args.most or looks > MOST_LOOKS
  return { claims = unless_empty(claims), next = more and now or soonest }
end)
