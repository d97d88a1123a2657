-- What an operator can do. Each verb returns nothing, or why it cannot be done.

local on_job, on_target, on_batch = {}, {}, {}

-- While it has jobs it is still listed and alerted on, and none of them can go on at another installation that is
-- given its name.
local function drop_if_forgotten(target)
  if not target.registered and Target.number(target, 'backlog') + Target.number(target, 'in_doubt') == 0 then
    on('SREM', 'targets', target.name)
    on('HDEL', 'installations', target.name)
  end
end

function on_job.cancel(job)
  if job.ended then
    return job.status ~= 'cancelled' and 'the job has already ended as ' .. job.status or nil
  end
  job.cancelled_by = job.cancelled_by or args.by
  Job.changed(job)
  if not State.has_started(job) then
    return Lifecycle.review(job)
  end
  -- It may have a write in flight or a VM to start again, so a worker has to end it.
  Job.note(job, 'cancelling', nil, args.by)
  Outbox.hold(Copy.of_job(job))
  if job.state ~= 'claimed' then
    Line.make_due(job, now)
  end
end

function on_job.withdraw(job)
  if not job.ended and State.has_started(job) then
    return 'the job has started, so only an operator can cancel it'
  end
  return on_job.cancel(job)
end

function on_job.resolve(job)
  if job.state ~= 'in_doubt' then
    return 'only a job in doubt can be resolved, and this one is ' .. job.status
  end
  local goes_on = args.succeeded and Job.text(job, 'journal')
  if goes_on and Lifecycle.why_stranded(job) then
    return Lifecycle.why_stranded(job) .. ', so it cannot go on; give a worker the target, or resolve it as failed'
  end
  if args.note then
    Job.note(job, 'noted', args.note, args.by)
  end
  if goes_on then
    Lifecycle.go_on(job, args.by)
  else
    Lifecycle.resolve(job, args.succeeded and 'succeeded' or 'failed', args.by)
    drop_if_forgotten(Target.load(job.target))
  end
end

function on_job.retry(job)
  local refusal = Lifecycle.why_no_retry(job)
  if refusal then
    return refusal
  elseif job.state == 'in_doubt' then
    Lifecycle.resolve(job, 'failed', args.by)
  end
  Lifecycle.retry(job, args.by)
end

function on_target.pause_target(target)
  Target.set(target, 'paused_by', args.by)
  Outbox.hold(Copy.of_target(target))
end

function on_target.resume_target(target)
  Target.set(target, 'paused_by', nil)
  Target.set(target, 'throttled_until', nil)
  Outbox.hold(Copy.of_target(target))
  Target.wake_workers(target.name)
end

function on_target.cordon(target)
  local cordons = cjson.decode(target.cordons or '{}')
  cordons[args.node] = args.on and (cordons[args.node] or args.by) or nil
  Target.set(target, 'cordons', next(cordons) and cjson.encode(cordons))
  Outbox.hold(Copy.of_target(target))
end

-- No more jobs are admitted for it. The caller then abandons those that are left.
function on_target.forget_target(target)
  local worker = Target.workers(target)[1]
  if worker then
    return 'worker ' .. worker .. ' still has it; take it out of the configuration there, and reload'
  end
  for _, ticket in ipairs(on('ZRANGEBYSCORE', 'running:' .. target.name, now, '+inf')) do
    local job = Job.of(ticket)
    if job.state == 'claimed' then
      return 'worker ' .. job.worker .. ' is still running `' .. name_of(job.key) .. '` on it'
    end
  end
  for _, field in ipairs({ 'windows', 'down', 'paused_by', 'cordons', 'throttled_until' }) do
    Target.set(target, field, nil)
  end
  on('HDEL', 'target:' .. target.name, 'settings')
  target.registered = false
  Outbox.hold(Copy.of_target(target))
  drop_if_forgotten(target)
end

function on_batch.resume_batch(batch)
  if batch.cancelled_by then
    return 'the batch was cancelled'
  end
  if batch.paused then
    Batch.resume(batch)
  end
end

-- Jobs that have started are left to finish.
function on_batch.cancel_batch(batch)
  batch.cancelled_by = batch.cancelled_by or args.by
  Batch.changed(batch)
  Batch.review(batch, 'batch-unfinished')
end

return Script.run(function()
  local verbs, subject
  if on_job[args.verb] then
    verbs, subject = on_job, Job.load(args.key)
  elseif on_batch[args.verb] then
    verbs, subject = on_batch, Batch.load(args.id)
  else
    local target = Target.load(args.name)
    local is_known = target.registered or args.verb == 'forget_target' and Target.is_listed(target)
    verbs, subject = on_target, is_known and target
  end
  if not subject then
    return 'not_found'
  elseif args.runs and args.runs ~= (subject.runs or 1) then
    return { refused = string.format('the job is in its run %d, not %d', subject.runs or 1, args.runs) }
  end
  local reason = verbs[args.verb](subject)
  return reason and { refused = reason } or 'done'
end)
