-- What the holders of leases do to their jobs, many to a script. The argument is the list of updates, and the
-- texts are the journal or the outcome that each stores, if any.

local function back_to_queued(job)
  if not job.written then
    job.attempts = job.failed_attempts or 0
    Lifecycle.set_status(job, 'queued')
  end
end

-- A cancel is heard at once. A job that goes on after that, to leave its VM in order, keeps to its delays.
local function unless_just_cancelled(job, due)
  local is_news = job.cancelled_by and not job.heard_cancel
  job.heard_cancel = job.cancelled_by and true
  return is_news and now or due
end

-- Why a job is given back unfinished. Each reason returns when the job is next due.
local reasons = {}

function reasons.retry(job, update, target)
  Target.throttle(target, update.throttle)
  job.failed_attempts, job.attempts, job.error = update.attempts, update.attempts, update.text
  Lifecycle.set_status(job, 'retrying')
  Job.note(job, 'retrying', update.message)
  Outbox.announce(job)
  -- The target's throttle does not hold back a job that keeps its slot. The engine lets it have only a short one.
  return unless_just_cancelled(job, now + math.max(update.delay, job.occupying and update.throttle or 0))
end

-- The job stays `running`, so that neither this nor its wake-up is an event.
function reasons.wait(job, update)
  if update.reason ~= job.waiting then
    Job.note(job, 'waiting', update.reason)
  end
  return unless_just_cancelled(job, now + update.delay)
end

-- Its worker cannot use the target. Another may.
function reasons.target_down(job, update)
  back_to_queued(job)
  Job.note(job, 'waiting', update.message)
  return job.due
end

function reasons.blocked(job, update)
  back_to_queued(job)
  if job.cancelled_by or job.lock == update.id then
    -- It has the lock itself if a call that had timed out arrived after all.
    return now
  elseif Turn.wait(job) then
    return now + Turn.LONGEST_WAIT
  elseif not Lock.holder(job.target, update.id) then
    return now
  end
  Lock.wait_for(job, update.id)
  return now + Turn.LONGEST_WAIT
end

function reasons.hand_over(job)
  Job.note(job, 'handed_over', job.worker)
  return job.due
end

function reasons.panic(job, update)
  job.crashes = (job.crashes or 0) + 1
  Job.note(job, 'abandoned', job.worker)
  return now + update.delay
end

local verbs = {}

-- A call that timed out on an old connection may still arrive, after a newer one. Nobody hears its answer.
local function is_latest(job, update)
  if update.revision > job.revision then
    job.revision = update.revision
    Job.changed(job)
  end
  return update.revision == job.revision
end

-- Why a job that has yet to write may not have a VM that nobody holds. Its worker then gives it back as blocked,
-- and it waits for its turn, or its review ends it.
local function objection(job, vm)
  local ahead, spelling
  if job.lock ~= vm.id then
    ahead, spelling = Turn.ahead(job)
  end
  if ahead then
    -- A new VM can take another id.
    return not vm.uid and spelling == vm.id and 'busy' or 'denied'
  elseif Pin.excludes(job, vm) then
    job.replaced = not Lock.may_be_stale(job, vm.id) or nil
    return 'denied'
  end
  return Snapshot.missed_by(job) and 'denied'
end

local function take(job, vm)
  Pin.settle(job, vm.uid)
  if not job.written then
    job.found = vm
    Job.changed(job)
  end
  local refusal = Lock.is_anothers(job, vm.id) and 'busy' or not job.written and objection(job, vm)
  if refusal then
    return refusal
  end
  Lock.take(job, vm.id)
  return Lock.may_be_stale(job, vm.id) and 'held_after_another' or 'held'
end

function verbs.lock(job, update)
  return is_latest(job, update) and take(job, update.vm) or 'busy'
end

function verbs.lock_group(job, update)
  return job.lock and Lock.take_group(job, scoped(owner_of(job.key), update.group)) and 'held' or 'busy'
end

function verbs.renew(job, update)
  set_score('running:' .. job.target, Job.ticket(job), now + update.lease)
  return job.cancelled_by and 'cancelled' or 'held'
end

-- Stores the job's journal, and renews its lease. With `lock`, it stores only what that lock bears out.
-- Nor does it store a write for a node that is full.
-- Before a write is sent, the broker gets a copy, whose number is returned.
function verbs.save(job, update)
  local had_written, is_new_step = job.written, false
  if is_latest(job, update) then
    local lock = update.lock and take(job, update.lock) or 'held'
    if lock ~= 'held' then
      return lock
    elseif update.occupying and update.node and not Lifecycle.settle_on(job, update.node) then
      return 'lost'
    end
    Job.set_text(job, 'journal', update.text)
    -- A read takes no lock, and its result does not name a VM that failed `expect`.
    job.found = job.reads and update.seen or job.found
    job.written, job.occupying = update.written or update.occupying or nil, update.occupying or nil
    if update.steps > (job.steps or 0) then
      job.steps, job.step, job.crashes = update.steps, nil, nil
    end
    if update.step and update.step.summary ~= job.step then
      job.step, is_new_step = update.step.summary, true
      Job.note(job, 'step', job.step)
    end
  end
  if had_written and not job.written then
    -- Its write was refused, and other jobs may now have the VM.
    Outbox.hold(Copy.of_job(job))
  end
  local lease = verbs.renew(job, update)
  if not update.sending then
    return lease
  end
  local copy = Copy.of_job(job)
  return { sending = { lease, is_new_step and Outbox.announce_step(job, update.step, copy) or Outbox.hold(copy) } }
end

-- The job keeps its place in line, and its lock.
function verbs.release(job, update)
  -- A worker that gives the job back has outlived it, however late it was.
  job.crashes = update.why == 'panic' and job.crashes or nil
  local due = reasons[update.why](job, update, Target.load(job.target))
  job.waiting = update.why == 'wait' and update.reason or nil
  Lifecycle.put_back(job, due)
  return 'done'
end

-- A job that only reads, or finds no VM, takes no lock. Its turn is checked with its result, which saves a script.
local function is_out_of_turn(job, update)
  local is_vouched_for = job.reopened and job.reopened.by == 'resolve'
  if job.written or job.lock or job.cancelled_by or is_vouched_for
    or update.status ~= 'succeeded' and update.status ~= 'failed' then
    return false
  end
  job.found = update.vm or job.found
  return Turn.ahead(job) or job.found and Lock.has_changed_hands(job, job.found.id)
    or not update.vm and Lock.has_changed_hands(job, job.alias or job.subject)
end

function verbs.finish(job, update)
  if is_out_of_turn(job, update) then
    Lifecycle.start_afresh(job)
    back_to_queued(job)
    job.waiting = nil
    Lifecycle.put_back(job, Turn.wait(job) and now + Turn.LONGEST_WAIT or now)
    return 'denied'
  elseif job.written and update.vm then
    Pin.note_result(job, update.vm)
  end
  job.attempts = update.attempts
  local has_done_nothing = update.status == 'succeeded' and not (job.written or job.reads)
  job.idle, job.heard_cancel = job.batch and (update.unproven or has_done_nothing) or nil, nil
  -- A cancel that came too late to stop anything did not end the job. One in doubt may yet have steps to stop.
  if update.status ~= 'cancelled' and update.status ~= 'in_doubt' then
    job.cancelled_by = nil
  end
  if not update.keep_journal then
    Job.set_text(job, 'journal', nil)
  end
  if update.summary or job.reopened then
    Job.set_text(job, 'summary', update.summary)
  end
  if update.history then
    History.note(job, update.history)
  end
  Lifecycle.finish(job, update.status, update.text)
  return 'done'
end

return Script.run(function()
  local answers = {}
  for i, update in ipairs(args) do
    local job = Job.load(update.key)
    update.text = given_text(i)
    answers[i] = job and job.token == update.token and verbs[update.verb](job, update) or 'lost'
  end
  return answers
end)
