-- A job is the hash job:<key>. Only `state` is read here; `head`, `body`, `journal` and `outcome`
-- are the worker's JSON, passed through as text.

local loaded_jobs, changed_jobs = {}, {}
local TIMELINE_LENGTH = 40

function Job.load(key)
  if loaded_jobs[key] == nil then
    loaded_jobs[key] = cjson.decode(on('HGET', 'job:' .. key, 'state') or 'false')
  end
  return loaded_jobs[key] or nil
end

function Job.changed(job)
  loaded_jobs[job.key], changed_jobs[job.key] = job, job
end

function Job.flush()
  for key, job in pairs(changed_jobs) do
    on('HSET', 'job:' .. key, 'state', cjson.encode(job))
  end
end

-- Sets hold tickets rather than keys, so that equal scores sort in order of arrival.
function Job.ticket(job)
  return string.format('%014d', job.seq) .. job.key
end

function Job.of(ticket)
  return Job.load(ticket:sub(15))
end

-- The job, if the caller still holds its lease.
function Job.leased(lease)
  local job = Job.load(lease.key)
  return job and job.token == lease.token and job or nil
end

function Job.note(job, what, detail, by)
  job.timeline = job.timeline or {}
  if #job.timeline == TIMELINE_LENGTH then
    table.remove(job.timeline, 2)
  end
  table.insert(job.timeline, { at = now, what = what, detail = detail, by = by })
  Job.changed(job)
end

function Job.indexes(job)
  return { 'index:all', 'index:target:' .. job.target, 'index:vm:' .. job.subject,
    job.batch and 'index:batch:' .. job.batch }
end

function Job.set_status(job, status)
  if job.status then
    on('ZREM', 'index:status:' .. job.status, job.key)
  end
  on('ZADD', 'index:status:' .. status, job.seq, job.key)
  Batch.count(job, job.status, status)
  job.status = status
  Job.changed(job)
end

-- Starts a run of the job: its first, or one that an operator asked for.
function Job.begin(job, by)
  job.seq, job.admitted, job.attempts = on('INCR', 'sequence'), now, 0
  for _, index in ipairs(Job.indexes(job)) do
    on('ZADD', index, job.seq, job.key)
  end
  for _, key in ipairs(job.after or {}) do
    local dependency = Job.load(key)
    if dependency and dependency.status ~= 'succeeded' then
      job.needs = job.needs or {}
      job.needs[key] = dependency.seq
      on('SADD', 'dependants:' .. key, Job.ticket(job))
    end
  end
  Target.count(job, 1)
  Batch.add(job)
  Job.set_status(job, 'queued')
  Job.note(job, 'queued', nil, by)
end

-- Stores a result and puts it in the outbox. Retention starts once it is out.
function Job.conclude(job, status, outcome, by)
  job.ended, job.out = now, nil
  Job.set_status(job, status)
  Job.note(job, status, nil, by)
  on('HSET', 'job:' .. job.key, 'outcome', outcome)
  Outbox.announce(job, outcome)
end

function Job.finish(job, status, outcome, by)
  if status == 'in_doubt' and not job.reads then
    Line.hold(job)
  else
    Line.unlock(job)
  end
  Gate.forget(job)
  if job.joined then
    Line.leave(job)
  end
  Target.count(job, -1)
  Batch.remove(job)
  on('HDEL', 'job:' .. job.key, 'journal')
  job.token, job.worker, job.written, job.occupying, job.steps, job.crashes = nil, nil, nil, nil, nil, nil
  job.needs, job.revision, job.claimed, job.error = nil, nil, nil, nil
  Job.conclude(job, status, outcome, by)
  Gate.review_dependants(job)
  on('DEL', 'dependants:' .. job.key)
end

function Job.failure(code, message)
  return cjson.encode({ error = { code = code, message = message } })
end

-- Settles a job in doubt, and lets its VM's line move again.
function Job.resolve(job, status, by)
  local outcome = on('HGET', 'job:' .. job.key, 'outcome')
  job.resolved_by = by
  Job.conclude(job, status, outcome, by)
  Line.unlock(job)
  Line.release(job)
end

function Job.delete(job)
  for _, index in ipairs(Job.indexes(job)) do
    on('ZREM', index, job.key)
  end
  on('ZREM', 'index:status:' .. job.status, job.key)
  on('DEL', 'job:' .. job.key)
  loaded_jobs[job.key], changed_jobs[job.key] = false, nil
  Batch.forget_if_empty(job)
end
