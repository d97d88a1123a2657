-- What the holders of leases do to their jobs, many to a script.
-- args: calls, each with a verb, the lease's key and token, and what that verb takes
-- texts: for each call, the journal or the outcome that it stores, if any

-- A blocked job is woken when the lock is freed. This is only in case that it never is.
local BLOCKED_WAIT = 3600000

local function back_to_queued(job)
  if not job.written then
    job.attempts = job.failed_attempts or 0
    Job.set_status(job, 'queued')
  end
end

-- Why a job is given back unfinished. Each reason returns when the job is next due.
local reasons = {}

function reasons.retry(job, call, target)
  if call.throttle then
    Target.set(target, 'throttled_until', math.max(Target.number(target, 'throttled_until'), now + call.throttle))
  end
  job.failed_attempts, job.attempts, job.error = call.attempts, call.attempts, call.text
  Job.set_status(job, 'retrying')
  Job.note(job, 'retrying', call.message)
  Outbox.announce(job)
  return job.cancelled_by and now or now + call.delay
end

function reasons.target_down(job, call, target)
  Target.mark_down(target, call.message)
  back_to_queued(job)
  Job.note(job, 'waiting', call.message)
  return job.due
end

function reasons.blocked(job, call)
  back_to_queued(job)
  -- The job has the lock itself if a call that had timed out arrived after all.
  if job.lock == call.id or on('HEXISTS', 'locks:' .. job.target, call.id) == 0 or job.cancelled_by then
    return now
  end
  if job.blocked then
    on('SREM', 'blocked:' .. job.target .. ':' .. job.blocked, Job.ticket(job))
  end
  job.blocked = call.id
  on('SADD', 'blocked:' .. job.target .. ':' .. call.id, Job.ticket(job))
  return now + BLOCKED_WAIT
end

function reasons.hand_over(job)
  Job.note(job, 'handed_over', job.worker)
  return job.due
end

function reasons.panic(job, call)
  job.crashes = (job.crashes or 0) + 1
  Job.note(job, 'abandoned', job.worker)
  return now + call.delay
end

local verbs = {}

-- A call that timed out on an old connection may still arrive, after a newer one. Nobody hears its answer.
local function is_latest(job, call)
  if call.revision > job.revision then
    job.revision = call.revision
    Job.changed(job)
  end
  return call.revision == job.revision
end

-- Takes a VM's native id for the job.
function verbs.lock(job, call)
  return is_latest(job, call) and Line.lock(job, call.id) or 'busy'
end

function verbs.renew(job, call)
  set_score('running:' .. job.target, Job.ticket(job), now + call.lease)
  return job.cancelled_by and 'cancelled' or 'held'
end

-- Stores the job's journal, and renews its lease. With `lock`, it stores only what that lock bears out.
function verbs.save(job, call)
  if is_latest(job, call) then
    local lock = call.lock and Line.lock(job, call.lock) or 'held'
    if lock ~= 'held' then
      return lock
    end
    Job.set_text(job, 'journal', call.text)
    job.v, job.written, job.occupying = math.max(job.v, call.format), call.written or nil, call.occupying or nil
    if call.steps > (job.steps or 0) then
      job.steps, job.crashes = call.steps, nil
    end
    if call.sending and call.sending ~= job.sending then
      Job.note(job, 'step', call.sending)
    end
    job.sending = call.sending
  end
  return verbs.renew(job, call)
end

-- The job keeps its place in line.
function verbs.release(job, call)
  -- A worker that gives the job back has outlived it, however late it was.
  job.crashes = call.why == 'panic' and job.crashes or nil
  Line.put_back(job, reasons[call.why](job, call, Target.load(job.target)))
  return 'done'
end

-- Stores the job's result, frees its slot and its line, and puts the result in the outbox.
function verbs.finish(job, call)
  job.attempts = call.attempts
  -- A cancel that came too late to stop anything did not end the job.
  job.cancelled_by = call.status == 'cancelled' and job.cancelled_by or nil
  Job.finish(job, call.status, call.text, job.cancelled_by)
  return 'done'
end

return Script.run(function()
  local answers = {}
  for i, call in ipairs(args.calls) do
    local job = Job.load(call.key)
    call.text = given_text(i)
    answers[i] = job and job.token == call.token and verbs[call.verb](job, call) or 'lost'
  end
  return answers
end)
