-- Whatever must reach the broker is written here in the script that caused it. Each notice is
-- complete in itself, since its job may have moved on by the time that it is sent.

function Outbox.push(notice)
  local entry = { v = 1, at = now, id = epoch.id .. ':' .. on('INCR', 'sequence'), about = notice }
  on('RPUSH', 'outbox', cjson.encode(entry))
  Outbox.filled = true
  return entry.id
end

-- The job as its events and the HTTP API show it.
function Outbox.snapshot(job, outcome)
  return {
    head = on('HGET', 'job:' .. job.key, 'head'),
    outcome = outcome or (job.ended and on('HGET', 'job:' .. job.key, 'outcome')) or job.error,
    status = job.status,
    attempts = job.attempts,
    admitted = job.admitted,
    started = job.started,
    cancelled_by = job.cancelled_by,
    retried_by = job.retried_by,
    resolved_by = job.resolved_by,
  }
end

function Outbox.announce(job, outcome)
  local snapshot = Outbox.snapshot(job, outcome)
  snapshot.replies = job.ended and job.replies
  local id = Outbox.push({ job = snapshot })
  if job.ended then
    job.result_id, job.replies = id, nil
  end
end

-- The result once more, under the id that it first had.
function Outbox.replay(job)
  return { v = 1, at = job.ended, id = job.result_id, about = { job = Outbox.snapshot(job) } }
end
