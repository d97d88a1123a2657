-- A line is the jobs for one VM, in order. One of them, its head, may run: the head is in
-- due:<priority>:<target> while it waits for a slot, and in running:<target> while it has one.
-- Both are scored by when a worker may next claim it, so backoff and lease expiry are just scores.

local UNLOCK_MEMORY = 300000

local function line_of(job)
  return job.target .. ':' .. job.subject
end

local function unschedule(job)
  set_score('due:normal:' .. job.target, Job.ticket(job), nil)
  set_score('due:bulk:' .. job.target, Job.ticket(job), nil)
end

local function schedule(job)
  if job.token or job.occupying or job.needs then
    return
  end
  -- A line takes the highest priority in it, or a customer's reboot would wait on a bulk job's turn.
  local urgent = on('HEXISTS', 'urgent:' .. job.target, job.subject) == 1
  if not job.due then
    job.due = now
    Job.changed(job)
  end
  unschedule(job)
  set_score((urgent and 'due:normal:' or 'due:bulk:') .. job.target, Job.ticket(job), job.due)
  Target.stir_if_free(job.target)
end

function Line.head(job)
  local ticket = on('HGET', 'heads:' .. job.target, job.subject)
  return ticket and Job.of(ticket) or nil
end

function Line.doubt(job)
  local any = Target.number(Target.load(job.target), 'in_doubt') > 0
  return any and on('SRANDMEMBER', 'doubts:' .. line_of(job)) or nil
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

-- Makes the right job the head of this job's line. One that has started stays so.
function Line.advance(job)
  local head = Line.head(job)
  if head and (head.token or head.written) then
    schedule(head)
  else
    choose_head(job, head)
  end
end

function Line.join(job)
  local ticket, place = Job.ticket(job), next_in_sequence()
  job.joined = place
  job.deadline = job.expires_at or now + Target.load(job.target).settings.max_age
  Job.changed(job)
  on('ZADD', 'line:' .. line_of(job), place, ticket)
  set_score('lined:' .. job.target, ticket, now)
  if job.reads then
    on('ZADD', 'reads:' .. line_of(job), place, ticket)
  end
  local was_urgent = not job.bulk and on('HINCRBY', 'urgent:' .. job.target, job.subject, 1) > 1
  Batch.activate(job)
  -- Behind another urgent job, only a read can change which job may run, or how soon.
  if job.reads or not was_urgent then
    Line.advance(job)
  end
end

-- Removes this very job, wherever in the line it is.
function Line.leave(job)
  local ticket = Job.ticket(job)
  on('ZREM', 'line:' .. line_of(job), ticket)
  set_score('lined:' .. job.target, ticket, nil)
  if job.reads then
    on('ZREM', 'reads:' .. line_of(job), ticket)
  end
  if not job.bulk and on('HINCRBY', 'urgent:' .. job.target, job.subject, -1) == 0 then
    on('HDEL', 'urgent:' .. job.target, job.subject)
  end
  if job.blocked then
    on('SREM', 'blocked:' .. job.target .. ':' .. job.blocked, ticket)
  end
  job.joined, job.deadline, job.due, job.blocked = nil, nil, nil, nil
  Job.changed(job)
  Batch.deactivate(job)
  if Line.head(job) == job then
    Line.free_slot(job)
    choose_head(job, job)
  else
    Line.advance(job)
  end
end

function Line.free_slot(job)
  set_score('running:' .. job.target, Job.ticket(job), nil)
  if job.bulk then
    on('SREM', 'running-bulk:' .. job.target, Job.ticket(job))
  end
  Target.stir_if_free(job.target)
end

-- Takes the head from its worker until `due`. Its slot stays with it while the platform is busy for it.
function Line.put_back(job, due)
  job.token, job.worker, job.due = nil, nil, due
  Job.changed(job)
  if job.occupying then
    set_score('running:' .. job.target, Job.ticket(job), due)
    Target.stir(job.target)
  else
    Line.free_slot(job)
    Gate.review(job)
    Line.advance(job)
  end
end

-- While a job is in doubt only reads pass, and the VM's native id stays locked.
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

-- Locks on native ids keep apart the jobs that spell one VM differently.
function Line.lock(job, id)
  local holder = on('HGET', 'locks:' .. job.target, id)
  if holder and holder ~= job.key then
    return 'busy'
  end
  if job.lock ~= id then
    Line.unlock(job)
    on('HSET', 'locks:' .. job.target, id, job.key)
    job.lock = id
    Job.changed(job)
  end
  local last = cjson.decode(on('GET', 'unlocked:' .. job.target .. ':' .. id) or 'false')
  local another_had_it = last and last.subject ~= job.subject and last.at >= job.claimed
  local cannot_tell = now - job.claimed >= UNLOCK_MEMORY
  return (another_had_it or cannot_tell) and 'held_after_another' or 'held'
end

function Line.unlock(job)
  if not job.lock then
    return
  end
  local vm = job.target .. ':' .. job.lock
  on('HDEL', 'locks:' .. job.target, job.lock)
  on('SET', 'unlocked:' .. vm, cjson.encode({ subject = job.subject, at = now }), 'PX', UNLOCK_MEMORY)
  job.lock = nil
  Job.changed(job)
  for _, ticket in ipairs(on('SMEMBERS', 'blocked:' .. vm)) do
    local waiter = Job.of(ticket)
    on('SREM', 'blocked:' .. vm, ticket)
    waiter.blocked = nil
    if not waiter.token then
      waiter.due = now
      Line.advance(waiter)
    end
    Job.changed(waiter)
  end
end
