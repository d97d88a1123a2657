-- What an operator can do. Each verb returns nothing, or why it cannot be done.

local on_job, on_target, on_batch = {}, {}, {}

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
  elseif args.succeeded and Job.text(job, 'journal') then
    Lifecycle.go_on(job, args.by)
  else
    Lifecycle.resolve(job, args.succeeded and 'succeeded' or 'failed', args.by)
  end
end

function on_job.retry(job)
  if not job.ended or job.status == 'succeeded' then
    return 'only a job that has ended without success can be retried, and this one is ' .. job.status
  elseif job.trimmed then
    return 'it was large, and Redis no longer keeps its body; submit it again under a new key'
  elseif job.batch and Batch.load(job.batch).cancelled_by then
    return 'its batch was cancelled'
  elseif job.stripped then
    return 'Redis lost this job, and the broker kept too little to go on from; submit it again under a new key'
  end
  for _, key in ipairs(job.after or {}) do
    local dependency = Job.load(key)
    if dependency and dependency.state == 'ended' and dependency.status ~= 'succeeded' then
      return 'it comes after `' .. name_of(key) .. '`, which is ' .. dependency.status .. '; retry that first'
    end
  end
  if job.state == 'in_doubt' then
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
    verbs, subject = on_target, Target.load(args.name).registered and Target.load(args.name)
  end
  if not subject then
    return 'not_found'
  end
  local reason = verbs[args.verb](subject)
  return reason and { refused = reason } or 'done'
end)
