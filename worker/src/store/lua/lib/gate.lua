-- What keeps a job out of its line: `not_before`, `after`, a maintenance window or its batch.
-- `Gate.review` puts a job that has not started wherever it now belongs. It is safe to call at any time.

-- Reviews set off reviews. Past this many in one script the rest go to the timers, so that a large
-- batch never blocks Redis.
local REVIEW_BUDGET = 500
local reviews = {}

function Gate.review_later(ticket)
  if #reviews < REVIEW_BUDGET then
    table.insert(reviews, ticket)
  else
    set_score('timers', ticket, now)
  end
end

function Gate.review_all()
  for _, ticket in ipairs(reviews) do
    local job = Job.of(ticket)
    if job and Job.ticket(job) == ticket then
      Gate.review(job)
    else
      set_score('timers', ticket, nil)
    end
  end
  reviews = {}
end

function Gate.review_dependants(job)
  local tickets = job.needed and on('SMEMBERS', 'dependants:' .. job.key) or {}
  table.sort(tickets)
  for _, ticket in ipairs(tickets) do
    Gate.review_later(ticket)
  end
end

-- The jobs behind a window or a batch wait in a queue, and each lets the next one have a look.
local function queue_of(job, gate)
  return gate == 'window' and 'window-queue:' .. job.target or gate == 'batch' and 'batch-queue:' .. job.batch
end

function Gate.call_next(queue)
  local ticket = first(queue)
  if ticket then
    Gate.review_later(ticket)
  end
end

local function has_someone_ahead(job, gate)
  local ticket = not job.joined and first(queue_of(job, gate))
  return ticket and ticket < Job.ticket(job)
end

local function wait_at(job, gate)
  if job.gate == gate then
    return
  end
  local old_queue, new_queue = queue_of(job, job.gate), queue_of(job, gate)
  if old_queue then
    on('ZREM', old_queue, Job.ticket(job))
    Gate.call_next(old_queue)
  end
  if new_queue then
    on('ZADD', new_queue, job.seq, Job.ticket(job))
  end
  job.gate = gate
  Job.changed(job)
end

function Gate.forget(job)
  wait_at(job, nil)
  set_score('timers', Job.ticket(job), nil)
end

-- Drops from `needs` what has succeeded, and returns a job that never will.
local function failed_dependency(job)
  for key, seq in pairs(job.needs or {}) do
    local dependency = Job.load(key)
    if not dependency or dependency.seq ~= seq then
      return key, 'did not succeed'
    elseif dependency.status == 'succeeded' then
      job.needs[key] = nil
      Job.changed(job)
    elseif dependency.ended then
      return key, 'ended ' .. dependency.status
    end
  end
  if job.needs and next(job.needs) == nil then
    job.needs = nil
  end
end

local function ending(job)
  local deadline = job.expires_at or job.deadline
  local dependency, how = failed_dependency(job)
  if job.batch and not job.cancelled_by then
    job.cancelled_by = Batch.load(job.batch).cancelled_by
  end
  if job.cancelled_by then
    return 'cancelled', Job.failure('cancelled', 'cancelled by an operator')
  elseif dependency then
    return 'cancelled', Job.failure('dependency_failed', 'after: job `' .. dependency .. '` ' .. how)
  elseif deadline and now >= deadline then
    return 'expired', Job.failure('expired', 'the job had not started by its deadline')
  end
end

-- A job joins its line only after those that it depends on, so lines cannot wait on each other in a ring.
function Gate.unjoined_dependency(job)
  for key in pairs(job.needs or {}) do
    local dependency = Job.load(key)
    if dependency and (not dependency.joined or dependency.joined > (job.joined or math.huge)) then
      return key
    end
  end
end

local function closed_gate(job)
  if job.not_before and now < job.not_before then
    return 'not_before'
  elseif Gate.unjoined_dependency(job) then
    return 'after'
  elseif job.windowed and (not Target.window(Target.load(job.target)) or has_someone_ahead(job, 'window')) then
    return 'window'
  elseif job.batch and (not Batch.has_room_for(job) or has_someone_ahead(job, 'batch')) then
    return 'batch'
  end
end

-- Whether a review would leave this job, which is in line, where it is.
function Gate.is_open(job)
  return job.written or not (ending(job) or closed_gate(job))
end

function Gate.review(job)
  if job.ended or job.token or job.written then
    set_score('timers', Job.ticket(job), nil)
    return
  end
  local status, outcome = ending(job)
  if status then
    return Job.finish(job, status, outcome, job.cancelled_by)
  end

  local gate = closed_gate(job)
  wait_at(job, gate)
  if gate and job.joined then
    -- It has written nothing, so it can start afresh, and hold nobody up meanwhile.
    Job.set_text(job, 'journal', nil)
    Line.unlock(job)
    Line.leave(job)
    Job.set_status(job, 'queued')
    Job.note(job, 'held', gate)
    Gate.review_dependants(job)
  elseif job.joined then
    Line.advance(job)
  elseif not gate then
    Line.join(job)
    Gate.review_dependants(job)
  end

  local alarm = earliest(job.expires_at or job.deadline, gate == 'not_before' and job.not_before or nil)
  set_score('timers', Job.ticket(job), alarm)
end
