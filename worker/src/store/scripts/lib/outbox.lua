-- Whatever must reach the broker is written here in the script that caused it. Each notice is
-- complete in itself, since its job may have moved on by the time that it is sent.

local Outbox = {}

-- While nothing is published, jobs go on. Past this length they tell only of their results, of which each has one.
local LONGEST = 50000

local unwritten_notices, length = {}, nil

local function is_too_long()
  length = length or on('LLEN', 'outbox')
  return length + #unwritten_notices >= LONGEST
end

local function notice_id(epoch, number)
  return string.format('%s:%d', epoch, number)
end

local function write(number, about, routine, copy)
  if Outbox.is_muted or not copy and (routine or about.target) and is_too_long() then
    return number
  elseif copy then
    copy.mark, copy.serial = Epoch.mark(number), number
  end
  local notice = { v = FORMAT, at = now, id = notice_id(Epoch.marker.id, number), about = about, copy = copy }
  table.insert(unwritten_notices, cjson.encode(notice))
  Outbox.filled = routine and (Outbox.filled or 'routine') or 'urgent'
  return number
end

-- Returns the notice's number. One that is `routine` may wait a moment for others to leave with.
function Outbox.push(about, routine, copy)
  return write(next_in_sequence(), about, routine, copy)
end

-- Has the broker hold a copy that no event goes with.
function Outbox.hold(copy)
  return Outbox.push({ copy = {} }, false, copy)
end

-- While a recovery does again what Redis had forgotten, nothing is announced. A job that ends meanwhile takes
-- the result's number from `earlier`.
function Outbox.mute(earlier)
  Outbox.is_muted, Outbox.earlier = true, earlier
end

function Outbox.unmute()
  Outbox.is_muted, Outbox.earlier = nil, nil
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

-- The broker has confirmed every notice up to this number.
function Outbox.confirmed()
  local oldest = Outbox.oldest_id() or unwritten_notices[1] and cjson.decode(unwritten_notices[1]).id
  return oldest and Outbox.number(oldest) - 1 or latest_in_sequence()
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
    submitted = job.submitted,
    released = job.released,
    not_before = job.not_before,
    expires_at = job.expires_at,
    started = job.started,
    cancelled_by = job.cancelled_by,
    retried_by = job.retried_by,
    resolved_by = job.resolved_by,
  }
end

-- Tells of the progress of a job.
function Outbox.announce(job)
  Outbox.push({ job = Outbox.snapshot(job) }, true)
end

-- Tells of the write that a job is about to send, and has the broker hold its copy. Returns the notice's number.
function Outbox.announce_step(job, step, copy)
  local snapshot = Outbox.snapshot(job)
  snapshot.step = step
  return Outbox.push({ job = snapshot }, false, copy)
end

-- Numbers the job's result, and tells of it.
function Outbox.announce_result(job, copy)
  local earlier, snapshot = Outbox.earlier, Outbox.snapshot(job)
  job.result = earlier and earlier.result or next_in_sequence()
  job.result_epoch = earlier and earlier.result_epoch or Epoch.marker.id
  snapshot.replies = job.replies
  snapshot.has_unknown_target = not job.started and on('HEXISTS', 'target:' .. job.target, 'settings') == 0 or nil
  Feed.add(job)
  write(job.result, { job = snapshot }, false, copy)
end

-- The result once more, under the id that it first had.
function Outbox.replay(job)
  return { at = job.ended, id = notice_id(job.result_epoch, job.result), about = { job = Outbox.snapshot(job) } }
end

return Outbox
