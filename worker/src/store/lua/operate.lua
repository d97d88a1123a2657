-- What an operator can do. Each verb returns nothing, or why it cannot be done.
-- args: verb, by, and key, target or batch

local on_job, on_target, on_batch = {}, {}, {}

function on_job.cancel(job)
  if job.ended then
    return job.status ~= 'cancelled' and 'the job has already ended as ' .. job.status or nil
  end
  job.cancelled_by = job.cancelled_by or args.by
  Job.changed(job)
  if job.token or job.written then
    -- It may have a write in flight or a VM to start again, so a worker has to end it.
    Job.note(job, 'cancelling', nil, args.by)
    if not job.token then
      Line.put_back(job, now)
    end
  else
    Gate.review(job)
  end
end

function on_job.resolve(job)
  if job.status ~= 'in_doubt' then
    return 'only a job in doubt can be resolved, and this one is ' .. job.status
  end
  Job.resolve(job, args.status, args.by)
end

local function why_not_retry(job)
  if not job.ended or job.status == 'succeeded' then
    return 'only a job that has ended without success can be retried, and this one is ' .. job.status
  elseif job.batch and Batch.load(job.batch).cancelled_by then
    return 'its batch was cancelled'
  end
  for _, key in ipairs(job.after or {}) do
    local dependency = Job.load(key)
    if dependency and dependency.ended and dependency.status ~= 'succeeded' then
      return 'it comes after `' .. key .. '`, which is ' .. dependency.status .. '; retry that first'
    end
  end
end

function on_job.retry(job)
  local reason = why_not_retry(job)
  if reason then
    return reason
  end
  if job.status == 'in_doubt' then
    Job.resolve(job, 'failed', args.by)
  end
  Job.set_text(job, 'outcome', nil)
  job.ended, job.started, job.failed_attempts, job.cancelled_by, job.resolved_by = nil, nil, nil, nil, nil
  job.retried_by = args.by
  if job.expires_at and job.expires_at <= now then
    job.expires_at = nil
  end
  Job.begin(job, args.by)
  -- The broker let go of its copy when the first result went out.
  Outbox.push({ hold = { head = Job.text(job, 'head'), body = Job.text(job, 'body'), epoch = epoch.id } })
  Outbox.announce(job)
  Gate.review(job)
end

function on_target.pause(target)
  Target.set(target, 'paused_by', args.by)
end

function on_target.resume(target)
  Target.set(target, 'paused_by', nil)
  Target.stir(target.name)
end

function on_batch.resume(batch)
  if batch.cancelled_by then
    return 'the batch was cancelled'
  end
  if batch.paused then
    batch.paused, batch.forgiven = nil, batch.failed
    Batch.changed(batch)
    Gate.call_next('batch-queue:' .. batch.id)
  end
end

-- Jobs that have started are left to finish.
function on_batch.cancel(batch)
  batch.cancelled_by = batch.cancelled_by or args.by
  Batch.changed(batch)
  Batch.review(batch, 'batch-unfinished')
end

return Script.run(function()
  local verbs, subject
  if args.key then
    verbs, subject = on_job, Job.load(args.key)
  elseif args.batch then
    verbs, subject = on_batch, Batch.load(args.batch)
  else
    verbs, subject = on_target, Target.load(args.target).registered and Target.load(args.target)
  end
  if not subject then
    return 'not_found'
  end
  local reason = verbs[args.verb](subject)
  return reason and { refused = reason } or 'done'
end)
