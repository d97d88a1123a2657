-- A job's life: from its beginning, through its statuses, to its result and its retirement.

function Job.indexes(job)
  return { 'index:target:' .. job.target, 'index:vm:' .. job.subject, job.batch and 'index:batch:' .. job.batch }
end

function Job.set_status(job, status)
  if job.status then
    set_score('index:status:' .. job.status, job.key, nil)
  end
  set_score('index:status:' .. status, job.key, job.seq)
  Batch.count(job, job.status, status)
  job.status = status
  Job.changed(job)
end

-- Starts a run of the job: its first, or one that an operator asked for.
function Job.begin(job, by)
  job.seq, job.admitted, job.attempts = next_in_sequence(), now, 0
  for _, index in ipairs(Job.indexes(job)) do
    set_score(index, job.key, job.seq)
  end
  for _, key in ipairs(job.after or {}) do
    local dependency = Job.load(key)
    if dependency and dependency.status ~= 'succeeded' then
      job.needs = job.needs or {}
      job.needs[key] = dependency.seq
    end
    if dependency and not dependency.ended then
      on('SADD', 'dependants:' .. key, Job.ticket(job))
      dependency.needed = true
      Job.changed(dependency)
    end
  end
  Target.count(job, 1)
  Batch.add(job)
  Job.set_status(job, 'queued')
  Job.note(job, 'queued', nil, by)
end

-- Stores a result and puts it in the outbox. Retention starts once it is out.
function Job.conclude(job, status, outcome, by)
  job.ended = now
  Job.set_status(job, status)
  Job.note(job, status, nil, by)
  Job.set_text(job, 'outcome', outcome)
  Outbox.announce(job)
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
  Job.set_text(job, 'journal', nil)
  job.token, job.worker, job.written, job.occupying, job.steps, job.crashes = nil, nil, nil, nil, nil, nil
  job.needs, job.revision, job.claimed, job.error, job.sending = nil, nil, nil, nil, nil
  Job.conclude(job, status, outcome, by)
  Gate.review_dependants(job)
  if job.needed then
    on('DEL', 'dependants:' .. job.key)
    job.needed = nil
  end
end

function Job.failure(code, message)
  return cjson.encode({ error = { code = code, message = message } })
end

-- Settles a job in doubt, and lets its VM's line move again.
function Job.resolve(job, status, by)
  job.resolved_by = by
  Job.conclude(job, status, Job.text(job, 'outcome'), by)
  Line.unlock(job)
  Line.release(job)
end

function Job.delete(job)
  for _, index in ipairs(Job.indexes(job)) do
    set_score(index, job.key, nil)
  end
  set_score('index:status:' .. job.status, job.key, nil)
  Job.erase(job)
  Batch.forget_if_empty(job)
end
