-- Hands out leases on one target, within its limits.

-- With this many normal jobs started in a row, a waiting bulk job gets a turn.
local BULK_TURN = 4
local MOST_PASSED_OVER = 200
-- How long other workers leave it to this one to list where the VMs are.
local LOCATING_TURN = 120000
-- A claim ends once its large jobs weigh this much.
local MOST_WEIGHT = 2 ^ 19
-- A job that has written may owe its VM a start, so it can overdraw the worker's room by this much.
local RESERVE = 4 * 2 ^ 20

local target
local claims, weight, passed_over, has_time = {}, 0, {}, budget(1200)

-- Any room will do, or the largest jobs would never find enough.
local function fits(job)
  return not job.weight or args.room + (job.written and RESERVE or 0) > weight
end

-- The first job of the set that is due, passing over any that only a later release can read, or that this worker has
-- no room for.
local function first_due(set)
  for skipped = passed_over[set] or 0, MOST_PASSED_OVER do
    passed_over[set] = skipped
    local ticket = on('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', skipped, 1)[1]
    local job = ticket and Job.of(ticket)
    if not job or job.v <= FORMAT and fits(job) then
      return job
    end
  end
end

local function has_capacity()
  return #claims < args.most and weight < MOST_WEIGHT and has_time()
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

-- Jobs that have a slot and no live lease. They go on even while the target is paused or throttled, since one
-- may have a VM to start again.
local function resume()
  while has_capacity() do
    local job = first_due('running:' .. target.name)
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
local function choose()
  local bulk = on('EXISTS', 'due:bulk:' .. target.name) == 1 and Target.has_free_bulk_slot(target)
    and Queue.next('bulk', target.name, first_due)
  local is_bulks_turn = bulk and Target.number(target, 'streak') >= BULK_TURN
  local normal = not is_bulks_turn and Queue.next('normal', target.name, first_due)
  return normal or bulk, normal and 'normal' or 'bulk', bulk
end

local function first_wake_up(priority)
  return first_due('waiting:' .. priority .. ':' .. target.name)
end

-- A wake-up is not a start, so the rate limit lets it pass.
local function choose_wake_up()
  local normal, bulk = first_wake_up('normal'), Target.has_free_bulk_slot(target) and first_wake_up('bulk')
  if bulk and not (normal and normal.due <= bulk.due) then
    return bulk, 'bulk'
  end
  return normal, 'normal'
end

-- A wake-up falls due later than the whole backlog, so after each start one of the same priority may go first.
-- The next turn is again that of the job that has been due longest, so starts do not starve either.
local function wake_up_in_turn(priority)
  return target['wake_up_turn:' .. priority] and first_wake_up(priority)
end

local function pass_turn(job, priority)
  local field, turn = 'wake_up_turn:' .. priority, not job.waiting and '1' or nil
  if target[field] ~= turn then
    Target.set(target, field, turn)
  end
end

-- The next job that has started and is due. In its queue it may be behind any number of new ones.
local function choose_started()
  local normal = first_due('begun:normal:' .. target.name)
  local bulk = not normal and Target.has_free_bulk_slot(target) and first_due('begun:bulk:' .. target.name)
  return normal or bulk, normal and 'normal' or 'bulk'
end

local function give_slot(job, priority, node, bulk_waits)
  Line.take_slot(job, priority, node)
  pass_turn(job, priority)
  if bulk_waits then
    Target.set(target, 'streak', priority == 'bulk' and 0 or Target.number(target, 'streak') + 1)
  end
  if not job.waiting then
    Target.count_start(target, job.due)
  end
  hand_out(job)
end

local part, other_workers

local function has_its_part()
  if not part then
    part, other_workers = Spread.part_of(target, args.worker)
  end
  return #claims >= part
end

-- Gives free slots to the jobs that are due. Returns when to go on, if the rate limit or the budget holds one back, or
-- it is left to another worker.
local function start()
  local free, held_until = Target.free_slots(target), nil
  local crowded, has_time_to_let_in = free > 0 and Node.crowded(target), budget(400)
  while free > 0 and has_capacity() do
    for _, node in ipairs(crowded) do
      Node.let_in(target, node, has_time_to_let_in)
    end
    local chosen, priority, bulk_waits = (args.only_started and choose_started or choose)()
    local job = chosen
    if job and not job.waiting and Target.is_rate_limited(target) then
      held_until = math.ceil(Target.number(target, 'next_start'))
      job, priority, bulk_waits = choose_wake_up()
    elseif job and not job.waiting and not args.only_started then
      job = wake_up_in_turn(priority) or job
    end
    if not job then
      return held_until
    end
    local node = Node.of(job)
    -- Its deadline, window or batch may have closed while it waited.
    if not Gate.lets_start(job) then
      Lifecycle.review(job)
    elseif Node.is_full(target, node, priority) then
      Node.wait(job, node, priority)
    elseif has_its_part() then
      return Spread.leave_to(target, other_workers)
    else
      free = free - 1
      if job == chosen then
        Queue.end_turn(job, priority)
      end
      give_slot(job, priority, node, bulk_waits)
    end
  end
  return free > 0 and now or held_until
end

return Script.run(function()
  target = Target.load(args.target)
  local throttle_end = Target.throttle_end(target)
  if now < Epoch.marker.paused_until then
    return { next = Epoch.marker.paused_until }
  end
  if target.down or target['out:' .. args.worker] then
    return {}
  end

  -- Others must not wait for a worker that passes over some jobs.
  if args.room > 0 and not args.only_started then
    Spread.stop_awaiting(target, args.worker)
  end
  resume()
  local has_more_to_resume = not has_capacity()
  local may_start = not (target.paused_by or throttle_end)
  local soonest = earliest(may_start and start() or nil, throttle_end)
  for _, set in ipairs({ 'running:', 'due:normal:', 'due:bulk:' }) do
    soonest = earliest(soonest, next_score(set .. target.name))
  end
  local locate = may_start and Node.wants_locating(target)
  if locate then
    Target.set(target, 'locate_at', now + LOCATING_TURN)
  end
  return { claims = unless_empty(claims), locate = locate, next = has_more_to_resume and now or soonest }
end)
