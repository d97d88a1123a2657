-- A canary is a VM on which all of a batch's jobs must succeed before those of other VMs start.
--
-- Jobs arrive one by one, so no verdict is final: a further job for a canary closes this gate again. Jobs that
-- have passed it keep their places, or later jobs for their VMs would overtake them.
--
-- A VM becomes a canary when one of its jobs comes to the gate while a place is free. It gives the place up if it
-- ends unproven, or if all that it has left is waiting for `after`, which may name a job that the canary holds back.
--
-- A canary's jobs pass those that wait for other VMs. But in a `mixed` batch, which has both names and ids, any of
-- those may be for the same VM. There all go in order, and a canary whose next job is behind others gives way.
--
-- Each canary is `trying` or `proven`, and the batch counts both. canaries:<id> scores the first with 0, and the second
-- with a number that changes when the batch starts over. batch-vms:<id> has every job of the batch, in the order of
-- VM, standing and ticket.

local Canary = {}

local function vm_of(job)
  return job.target .. '/' .. job.subject
end

local function standing_of(job)
  local tally = Batch.TALLY[job.status]
  if tally then
    return job.idle and 'idle' or tally == 'succeeded' and job.risky and 'proof' or tally
  end
  return (job.gate == 'canary' or job.gate == 'after') and job.gate or 'moving'
end

local function entry(vm, standing, ticket)
  return vm .. '\n' .. standing .. '\n' .. ticket
end

-- The ticket of the VM's first job with this standing, from the arrival `since` on.
local function first_with(batch, vm, standing, since)
  local from, to = entry(vm, standing, string.format('%014d', since or 0)), entry(vm, standing, ':')
  local found = on('ZRANGE', 'batch-vms:' .. batch.id, '[' .. from, '(' .. to, 'BYLEX', 'LIMIT', 0, 1)[1]
  return found and found:match('[^\n]*$')
end

local function are_proven(batch)
  return batch.proven >= Batch.limit(batch, 'canary')
end

local TRYING = 0

local function proof(batch)
  return (batch.since or 0) + 1
end

-- Nothing for a VM that is no canary.
local function verdict_of(batch, vm)
  local score = batch.trying + batch.proven > 0 and tonumber(on('ZSCORE', 'canaries:' .. batch.id, vm))
  return score == TRYING and 'trying' or score == proof(batch) and 'proven' or nil
end

local function mark(batch, vm, verdict)
  local old = verdict_of(batch, vm)
  if old then
    batch[old] = batch[old] - 1
  end
  if verdict then
    batch[verdict] = batch[verdict] + 1
  end
  set_score('canaries:' .. batch.id, vm, verdict and (verdict == 'trying' and TRYING or proof(batch)))
  Batch.changed(batch)
end

-- A job that found nothing to do proves nothing. Nor does a snapshot, where the batch interrupts or destroys.
local function verdict_on(batch, vm)
  local function has(standing, since)
    return first_with(batch, vm, standing, since)
  end
  if has('moving') or not batch.mixed and has('canary') then
    return 'trying'
  elseif not (has('canary') or has('after') or has('failed') or has('skipped')) then
    return has(batch.risky and 'proof' or 'succeeded', batch.since) and 'proven' or nil
  end
end

local function judge(batch, vm)
  local verdict = verdict_on(batch, vm)
  if verdict ~= verdict_of(batch, vm) then
    mark(batch, vm, verdict)
    Review.first_of('canary-queue:' .. batch.id)
  end
  local waiting = verdict and first_with(batch, vm, 'canary')
  if waiting then
    Review.later(waiting)
  end
end

local function pause_if_failed(batch, ticket)
  if ticket then
    Batch.pause(batch, 'the canary `' .. name_of(Job.of(ticket).key) .. '` did not succeed')
  end
end

function Canary.forget(job)
  if job.standing then
    set_score('batch-vms:' .. job.batch, entry(vm_of(job), job.standing, Job.ticket(job)), nil)
    job.standing = nil
  end
end

-- Lists the job under its standing, and sets off nothing.
function Canary.list(job)
  Canary.forget(job)
  job.standing = standing_of(job)
  set_score('batch-vms:' .. job.batch, entry(vm_of(job), job.standing, Job.ticket(job)), 0)
  Job.changed(job)
end

-- To be called when a job's status or gate has changed.
function Canary.note(job)
  if not job.batch or job.standing == standing_of(job) then
    return
  end
  Canary.list(job)
  local batch, vm = Batch.load(job.batch), vm_of(job)
  if verdict_of(batch, vm) then
    pause_if_failed(batch, job.standing == 'failed' and Job.ticket(job))
    judge(batch, vm)
  end
end

-- Makes the job's VM a canary if a place is free, and says whether it did.
function Canary.enlist(job)
  local batch, vm = Batch.load(job.batch), vm_of(job)
  local is_free = batch.proven + batch.trying < Batch.limit(batch, 'canary') and not verdict_of(batch, vm)
  if is_free then
    mark(batch, vm, 'trying')
  end
  return is_free
end

-- Notes whether the batch may now spell one VM in two ways. An id is a number or a UUID.
function Canary.note_spelling(job)
  local batch = Batch.load(job.batch)
  local is_id = job.subject:find('^%d+$') or #job.subject == 36 and job.subject:find('^[%x-]+$')
  batch.spelling = batch.spelling or is_id and 'id' or 'name'
  if job.alias or batch.spelling ~= (is_id and 'id' or 'name') then
    batch.mixed = true
  end
  Batch.changed(batch)
end

-- Whether the job may pass this gate.
function Canary.admits(job, has_someone_ahead)
  local batch, vm = Batch.load(job.batch), vm_of(job)
  if job.place or job.gate == 'batch' and not job.unjudged then
    return true
  end
  local is_canary = verdict_of(batch, vm)
  if is_canary and batch.mixed then
    return not has_someone_ahead
  elseif is_canary then
    local waiting = first_with(batch, vm, 'canary')
    return not waiting or waiting >= Job.ticket(job)
  elseif has_someone_ahead then
    return false
  elseif Canary.enlist(job) then
    local waiting = first_with(batch, vm, 'canary')
    if waiting then
      Review.later(waiting)
    end
    return true
  end
  return are_proven(batch)
end

-- What ran before this job proves nothing for it. If it failed on this job's VM, the canary has failed.
function Canary.start_over(job)
  local batch = Batch.load(job.batch)
  if Batch.limit(batch, 'canary') > 0 and batch.failed > batch.forgiven then
    pause_if_failed(batch, first_with(batch, vm_of(job), 'failed', batch.since))
  end
  batch.proven, batch.since = 0, job.seq
  Batch.changed(batch)
  Review.first_of('canary-queue:' .. batch.id)
  Review.first_of('batch-queue:' .. batch.id)
end

-- A VM that the batch is waiting for.
function Canary.awaited(batch)
  return on('ZRANGEBYSCORE', 'canaries:' .. batch.id, TRYING, TRYING, 'LIMIT', 0, 1)[1]
end

return Canary
