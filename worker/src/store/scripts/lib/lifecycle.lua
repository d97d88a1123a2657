-- Takes a job from one state to the next, and keeps its line, lock, batch, indexes and events in step.

local Lifecycle = {}

local function indexes(job)
  local names = { 'index:target:' .. job.target, 'index:vm:' .. job.subject }
  names[#names + 1] = job.batch and 'index:batch:' .. job.batch
  names[#names + 1] = job.client and 'index:client:' .. job.client
  names[#names + 1] = owner_of(job.key) and 'index:owner:' .. owner_of(job.key)
  return names
end

function Lifecycle.set_status(job, status)
  if job.status then
    set_score('index:status:' .. job.status, job.key, nil)
  end
  set_score('index:status:' .. status, job.key, job.seq)
  local old_status = job.status
  job.status = status
  Canary.note(job)
  Batch.count(job, old_status, status)
  Job.changed(job)
end

local function enqueue(job, detail, by)
  Backlog.count(job, 1)
  Batch.add(job)
  if job.batch and job.client == '(schedules)' then
    on('HSET', 'firings', job.batch:match('^(.*)%-'), job.batch)
  end
  Lifecycle.set_status(job, 'queued')
  Job.note(job, 'queued', detail, by)
end

-- Starts a run of the job: its first, or a retry. The caller has it reviewed, which finds its gate or its line.
-- One that is recovered keeps its `seq`.
function Lifecycle.begin(job, by, seq)
  Retention.forget(job)
  Job.enter(job, 'gated')
  Canary.forget(job)
  job.seq, job.attempts, job.distant = seq or next_in_sequence(), 0, Backlog.is_distant(job)
  for _, index in ipairs(indexes(job)) do
    set_score(index, job.key, job.seq)
  end
  Gate.add_dependencies(job)
  Snapshot.watch(job)
  enqueue(job, nil, by)
end

-- Puts the job's result in the outbox. Retention starts once that is published.
local function conclude(job, status, by, failure, held_place)
  -- A job in doubt is ahead of its whole line.
  local place, has_dependants = job.state == 'in_doubt' and 0 or job.place, job.has_dependants
  job.wrote = job.wrote or job.written
  if has_dependants and status ~= 'in_doubt' then
    Review.all_of_and_drop('dependants:' .. job.key)
  else
    Review.dependants_of(job)
  end
  Job.enter(job, status == 'in_doubt' and 'in_doubt' or 'ended')
  job.ended, job.failure, job.left_place = now, failure, job.snapshots and place
  job.held_place = held_place
  if status == 'succeeded' then
    Job.drop_secrets(job)
  end
  Lifecycle.set_status(job, status)
  Job.note(job, status, nil, by)
  Outbox.announce_result(job, Copy.of_result(job, has_dependants))
  Retention.note(job)
  Snapshot.note_result(job, place)
  if status == 'succeeded' then
    Pin.forget(job)
  end
end

local function leave_line(job)
  Lock.stop_waiting(job)
  Turn.stop_waiting(job)
  Line.leave(job)
  Turn.pass_on(job)
end

-- A job in doubt holds its line and keeps its lock, since its last call may yet take effect.
local function stop(job, status, failure, by)
  local holds_line, place = status == 'in_doubt' and not job.reads, job.place
  if holds_line then
    Line.hold(job)
  else
    Lock.release(job)
  end
  if job.needs then
    Gate.note_release(job, now)
  end
  Gate.wait_at(job, nil)
  set_score('timers', Job.ticket(job), nil)
  if place then
    leave_line(job)
  end
  Backlog.count(job, -1)
  Batch.remove(job)
  conclude(job, status, status == 'cancelled' and job.cancelled_by or by, failure, holds_line and place or nil)
end

-- Ends the job with an outcome that a worker has made.
function Lifecycle.finish(job, status, outcome, by)
  Job.set_text(job, 'outcome', outcome)
  stop(job, status, nil, by)
end

-- Drops a run that has written nothing. If the journal also tells of an earlier one, a higher count has the engine
-- keep only that.
function Lifecycle.start_afresh(job)
  if not job.reopened then
    Job.set_text(job, 'journal', nil)
  elseif job.reopened.by == 'retry' then
    job.reopened.count = job.reopened.count + 1
  end
end

-- Takes a job that has written nothing out of its line, so that it holds nobody up.
function Lifecycle.return_to_gate(job, gate)
  -- Its time at the gate must count against no timeout.
  Lifecycle.start_afresh(job)
  Lock.release(job)
  leave_line(job)
  Job.enter(job, 'gated')
  Lifecycle.set_status(job, 'queued')
  Job.note(job, 'held', gate)
  Review.dependants_of(job)
end

-- Puts a job that has not started wherever it now belongs, and sets its timer. It is safe to call at any time.
function Lifecycle.review(job)
  Lock.recheck(job)
  Turn.recheck(job)
  if job.ended or State.has_started(job) then
    return set_score('timers', Job.ticket(job), nil)
  end
  local status, failure = Gate.ending(job)
  if status then
    -- The outcome of an earlier run stays, and the result shows it with this failure.
    return stop(job, status, failure)
  end

  local gate, has_waited = Gate.closed(job), job.gate ~= nil
  Gate.wait_at(job, gate)
  if job.state == 'in_line' and gate then
    Lifecycle.return_to_gate(job, gate)
  elseif job.state == 'in_line' then
    Line.advance(job)
  elseif not gate then
    Line.join(job)
    Review.dependants_of(job)
    -- Its copy has no place yet, so after a loss later jobs would be ahead of it.
    if has_waited then
      Outbox.hold(Copy.of_job(job))
    end
  end
  if gate then
    job.deadline = nil
  else
    Gate.note_doubt(job)
  end

  local alarm = earliest(job.expires_at or job.deadline, gate == 'not_before' and job.not_before or nil)
  set_score('timers', Job.ticket(job), alarm)
end

-- Takes a claimed job from its worker until `due`. Its slot stays with it while the platform is busy for it.
function Lifecycle.take_back(job, due)
  Job.enter(job, job.occupying and 'detached' or 'in_line')
  if not job.occupying then
    Line.free_slot(job)
  end
  Line.make_due(job, due)
end

function Lifecycle.put_back(job, due)
  Lifecycle.take_back(job, due)
  Lifecycle.review(job)
end

-- Takes note of the node that a job with a slot turns out to be for. If that is full and the job has nothing in
-- flight, it loses its lease and waits for the node. Returns whether it may go on.
function Lifecycle.settle_on(job, node)
  if node == job.node then
    return true
  end
  local may_go_on = job.occupying or not Node.is_full(Target.load(job.target), node, Line.priority(job))
  Node.count_slot(job, node)
  if may_go_on then
    return true
  elseif not job.written then
    -- The id that it has chosen for a new VM is free for others meanwhile.
    Lifecycle.start_afresh(job)
    Lock.release(job)
    job.attempts = job.failed_attempts or 0
    Lifecycle.set_status(job, 'queued')
  end
  job.waiting = nil
  Job.note(job, 'waiting', 'for a slot on ' .. node)
  Lifecycle.put_back(job, job.due)
  return false
end

-- Ends a job in doubt as an operator says, and lets its VM's line move again.
function Lifecycle.resolve(job, status, by)
  Feed.replace(job, Outbox.replay(job))
  Lock.release(job)
  Line.release(job)
  Turn.pass_on(job)
  job.resolved_by, job.cancelled_by = by, nil
  if status == 'succeeded' then
    Job.set_text(job, 'journal', nil)
  end
  conclude(job, status, by)
end

local function reopen(job, how)
  Feed.replace(job, Outbox.replay(job))
  job.runs = (job.runs or 1) + 1
  job.reopened = { count = (job.reopened and job.reopened.count or 0) + 1, by = how }
  if job.expires_at and job.expires_at <= now then
    job.expires_at = nil
  end
end

-- The broker let go of the job's last copy when its result was published.
local function announce_reopening(job)
  Outbox.announce(job)
  Lifecycle.review(job)
  if not job.ended then
    Outbox.hold(Copy.of_job(job))
  end
end

-- Why the job's run would wait for ever, if it would.
function Lifecycle.why_stranded(job)
  return not Target.load(job.target).registered and 'no worker has its target any longer' or nil
end

function Lifecycle.why_no_retry(job)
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
  return Lifecycle.why_stranded(job)
end

-- Runs an ended job again, from the back of its line. Its journal, outcome and time of submission stay.
function Lifecycle.retry(job, by)
  reopen(job, 'retry')
  job.first_seq = Pin.arrival(job)
  job.started, job.failed_attempts, job.cancelled_by, job.resolved_by, job.retried_by = nil, nil, nil, nil, by
  Lifecycle.begin(job, by)
  announce_reopening(job)
end

-- Lets a job in doubt go on from its journal, since its call did take effect. It has started, so it keeps its
-- lock, passes no gate again, and returns to the place that it held.
function Lifecycle.go_on(job, by)
  local place = job.held_place
  reopen(job, 'resolve')
  Line.join(job, place)
  job.written, job.resolved_by = not job.reads or nil, by
  Line.release(job)
  enqueue(job, 'resolved as succeeded', by)
  Review.dependants_of(job)
  announce_reopening(job)
end

function Lifecycle.retire(job)
  for _, index in ipairs(indexes(job)) do
    set_score(index, job.key, nil)
  end
  set_score('index:status:' .. job.status, job.key, nil)
  Pin.forget(job)
  Snapshot.retire(job)
  Canary.forget(job)
  Retention.forget(job)
  Job.erase(job)
  Batch.forget_if_empty(job)
end

return Lifecycle
