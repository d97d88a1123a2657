-- A line is the jobs for one VM, in order. Only one of them, its head, may run.
--
-- The head is in a queue (lib/queue.lua) while it waits for a slot, and in running:<target> while it has one.
-- Both are scored by when a worker may next claim it, so backoff and lease expiry are just scores.

local Line = {}

local function line_of(job)
  return job.target .. ':' .. job.subject
end

-- A line takes the highest priority in it, or a customer's reboot would wait on a bulk job's turn.
function Line.priority(job)
  return on('HEXISTS', 'urgent:' .. job.target, job.subject) == 1 and 'normal' or 'bulk'
end

-- Returns how many normal jobs are then in this job's line, or wait for it from another.
function Line.count_urgent(job, change)
  local count = on('HINCRBY', 'urgent:' .. job.target, job.subject, change)
  if count == 0 then
    on('HDEL', 'urgent:' .. job.target, job.subject)
  end
  return count
end

local function unschedule(job)
  Node.stop_waiting(job)
  Queue.set(job, 'normal', nil)
  if job.bulk then
    Queue.set(job, 'bulk', nil)
  end
end

local function schedule(job)
  if job.state ~= 'in_line' or job.needs then
    return
  end
  if not job.due then
    job.due = now
    Job.changed(job)
  end
  unschedule(job)
  Queue.set(job, Line.priority(job), job.due)
  Target.wake_workers_if_free(job.target)
end

function Line.head(job)
  local ticket = on('HGET', 'heads:' .. job.target, job.subject)
  return ticket and Job.of(ticket) or nil
end

-- The key of a job in doubt that holds this job's line.
function Line.doubt(job)
  local any = Target.number(Target.load(job.target), 'in_doubt') > 0
  return any and on('SRANDMEMBER', 'doubts:' .. line_of(job)) or nil
end

-- The tickets of up to `most` jobs that wait for this one. One in doubt is ahead of its whole line.
function Line.behind(job, most)
  local place = job.state == 'in_doubt' and not job.reads and 0 or job.place
  return place and on('ZRANGEBYSCORE', 'line:' .. line_of(job), '(' .. place, '+inf', 'LIMIT', 0, most) or {}
end

local function choose_head(job, head)
  local ticket = first((Line.doubt(job) and 'reads:' or 'line:') .. line_of(job))
  local wanted = ticket and Job.of(ticket)
  if head and head ~= wanted then
    unschedule(head)
  end
  if wanted then
    schedule(wanted)
  end
  if wanted and wanted ~= head then
    on('HSET', 'heads:' .. job.target, job.subject, ticket)
  elseif head and not wanted then
    on('HDEL', 'heads:' .. job.target, job.subject)
  end
end

-- Makes the right job the head of this job's line.
function Line.advance(job)
  local head = Line.head(job)
  if head and State.has_started(head) then
    schedule(head)
  else
    choose_head(job, head)
  end
end

-- For a job that had started before Redis forgot it.
function Line.put_first(job)
  unschedule(Line.head(job) or job)
  on('HSET', 'heads:' .. job.target, job.subject, Job.ticket(job))
end

-- An owner can give any alias, and must not hold up others' jobs with it.
local function aliased(job)
  return 'aliased:' .. job.target .. ':' .. scoped(owner_of(job.key), job.alias)
end

-- Lets jobs that give the id or name which this one will give its VM find it.
function Line.list_alias(job)
  if job.alias and job.place then
    on('ZADD', aliased(job), job.place, Job.ticket(job))
  end
end

-- At the back, unless the job returns to a place that it had before.
function Line.join(job, old_place)
  local ticket, place = Job.ticket(job), old_place or next_in_sequence()
  Job.enter(job, 'in_line')
  job.place = place
  job.deadline = job.expires_at or job.deadline or now + Target.load(job.target).settings.max_age
  on('ZADD', 'line:' .. line_of(job), place, ticket)
  set_score('lined:' .. job.target, ticket, not job.dry_run and now)
  if job.reads then
    on('ZADD', 'reads:' .. line_of(job), place, ticket)
  end
  Line.list_alias(job)
  local was_urgent = not job.bulk and Line.count_urgent(job, 1) > 1
  Batch.activate(job)
  -- Behind another urgent job, only a read can change which job may run, or how soon.
  if old_place or job.reads or not was_urgent then
    Line.advance(job)
  end
end

function Line.take_slot(job, priority, node)
  Queue.set(job, priority, nil)
  Node.count_slot(job, node)
  if priority == 'bulk' then
    on('SADD', 'running-bulk:' .. job.target, Job.ticket(job))
  end
end

function Line.free_slot(job)
  set_score('running:' .. job.target, Job.ticket(job), nil)
  Node.free_slot(job)
  if job.bulk then
    on('SREM', 'running-bulk:' .. job.target, Job.ticket(job))
  end
  Target.wake_workers_if_free(job.target)
end

-- Removes this very job, wherever in the line it is. The caller gives it its next state.
function Line.leave(job)
  local ticket = Job.ticket(job)
  on('ZREM', 'line:' .. line_of(job), ticket)
  set_score('lined:' .. job.target, ticket, nil)
  if job.reads then
    on('ZREM', 'reads:' .. line_of(job), ticket)
  end
  if job.alias then
    on('ZREM', aliased(job), ticket)
  end
  if not job.bulk then
    Line.count_urgent(job, -1)
  end
  Batch.deactivate(job)
  if Line.head(job) == job then
    Line.free_slot(job)
    choose_head(job, job)
  else
    Line.advance(job)
  end
end

-- Says when a job that no worker holds may next be claimed.
function Line.make_due(job, due)
  job.due = due
  Job.changed(job)
  if job.state == 'detached' then
    set_score('running:' .. job.target, Job.ticket(job), due)
    Target.wake_workers(job.target)
  else
    Line.advance(job)
  end
end

-- While a job is in doubt, only reads pass.
function Line.hold(job)
  on('SADD', 'doubts:' .. line_of(job), job.key)
  Target.add(Target.load(job.target), 'in_doubt', 1)
  Line.advance(job)
end

function Line.release(job)
  if on('SREM', 'doubts:' .. line_of(job), job.key) == 1 then
    Target.add(Target.load(job.target), 'in_doubt', -1)
    Line.advance(job)
  end
end

return Line
