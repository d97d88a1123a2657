-- Gives an unfinished job back. It keeps its place in line.
-- args: key, token, why, and what that reason carries

-- A blocked job is woken when the lock is freed. This is only in case that it never is.
local BLOCKED_WAIT = 3600000

local function back_to_queued(job)
  if not job.written then
    job.attempts = job.failed_attempts or 0
    Job.set_status(job, 'queued')
  end
end

local reasons = {}

function reasons.retry(job, target)
  if args.throttle then
    Target.set(target, 'throttled_until', math.max(Target.number(target, 'throttled_until'), now + args.throttle))
  end
  job.failed_attempts, job.attempts, job.error = args.attempts, args.attempts, args.outcome
  Job.set_status(job, 'retrying')
  Job.note(job, 'retrying', args.message)
  Outbox.announce(job)
  return job.cancelled_by and now or now + args.delay
end

function reasons.target_down(job, target)
  Target.mark_down(target, args.message)
  back_to_queued(job)
  Job.note(job, 'waiting', args.message)
  return job.due
end

function reasons.blocked(job)
  back_to_queued(job)
  if on('HEXISTS', 'locks:' .. job.target, args.id) == 0 or job.cancelled_by then
    return now
  end
  if job.blocked then
    on('SREM', 'blocked:' .. job.target .. ':' .. job.blocked, Job.ticket(job))
  end
  job.blocked = args.id
  on('SADD', 'blocked:' .. job.target .. ':' .. args.id, Job.ticket(job))
  return now + BLOCKED_WAIT
end

function reasons.hand_over(job)
  Job.note(job, 'handed_over', job.worker)
  return job.due
end

function reasons.panic(job)
  job.crashes = (job.crashes or 0) + 1
  Job.note(job, 'abandoned', job.worker)
  return now + args.delay
end

return Script.run(function()
  local job = Job.leased(args)
  if job then
    -- A worker that gives the job back has outlived it, however late it was.
    job.crashes = args.why == 'panic' and job.crashes or nil
    Line.put_back(job, reasons[args.why](job, Target.load(job.target)))
  end
  return job ~= nil
end)
