-- Whatever must reach the broker is written here in the script that caused it. Each notice is
-- complete in itself, since its job may have moved on by the time that it is sent.

local Outbox = {}

local unwritten_notices = {}

local function notice_id(number)
  return string.format('%s:%d', Epoch.marker.id, number)
end

-- Returns the notice's number. One that is `routine` may wait a moment for others to leave with.
function Outbox.push(notice, routine)
  local number = next_in_sequence()
  table.insert(unwritten_notices, cjson.encode({ v = FORMAT, at = now, id = notice_id(number), about = notice }))
  Outbox.filled = routine and (Outbox.filled or 'routine') or 'urgent'
  return number
end

function Outbox.flush()
  call_in_parts('RPUSH', 'outbox', unwritten_notices)
end

function Outbox.number(id)
  return tonumber(id:match('%d+$'))
end

function Outbox.oldest_id()
  local oldest = on('LINDEX', 'outbox', 0)
  return oldest and cjson.decode(oldest).id
end

-- The job as its events and the HTTP API show it.
function Outbox.snapshot(job)
  return {
    head = Job.text(job, 'head'),
    outcome = job.ended and Job.text(job, 'outcome') or job.error,
    failure = job.failure,
    status = job.status,
    attempts = job.attempts,
    admitted = job.admitted,
    started = job.started,
    cancelled_by = job.cancelled_by,
    retried_by = job.retried_by,
    resolved_by = job.resolved_by,
  }
end

-- Tells of the job's status, and returns the notice's number. A result also goes to `replies`.
function Outbox.announce(job, replies)
  local snapshot = Outbox.snapshot(job)
  snapshot.replies = replies
  return Outbox.push({ job = snapshot }, not job.ended)
end

-- Has the broker hold a copy of the job again. It let go of the last one when the result was published.
function Outbox.hold_copy(job)
  local head, body = Job.text(job, 'head'), Job.text(job, 'body')
  Outbox.push({ hold = { head = head, body = body, fingerprint = job.digest, epoch = Epoch.marker.id } })
end

-- The result once more, under the id that it first had.
function Outbox.replay(job)
  return { at = job.ended, id = notice_id(job.result), about = { job = Outbox.snapshot(job) } }
end

return Outbox
