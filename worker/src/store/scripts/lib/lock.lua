-- Locks on native ids keep apart the jobs that spell one VM differently, and so stand in different lines.
-- A job has one lock at most. Those that it blocks are made due when it lets go.

local Lock = {}

local UNLOCK_MEMORY = 300000

function Lock.holder(target, id)
  return on('HGET', 'locks:' .. target, id) or nil
end

function Lock.stop_waiting(job)
  if job.blocked then
    on('SREM', 'blocked:' .. job.target .. ':' .. job.blocked, Job.ticket(job))
    job.blocked = nil
    Job.changed(job)
  end
end

function Lock.wait_for(job, id)
  job.blocked = id
  on('SADD', 'blocked:' .. job.target .. ':' .. id, Job.ticket(job))
end

function Lock.release(job)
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
    Lock.stop_waiting(waiter)
    Line.make_due(waiter, now)
  end
end

-- The answer is `held_after_another` if what the job has observed since its claim may be out of date.
function Lock.take(job, id)
  local holder = Lock.holder(job.target, id)
  if holder and holder ~= job.key then
    return 'busy'
  end
  if job.lock ~= id then
    Lock.release(job)
    on('HSET', 'locks:' .. job.target, id, job.key)
    job.lock = id
    Job.changed(job)
  end
  local last = cjson.decode(on('GET', 'unlocked:' .. job.target .. ':' .. id) or 'false')
  local another_had_it = last and last.subject ~= job.subject and last.at >= job.claimed_at
  local cannot_tell = now - job.claimed_at >= UNLOCK_MEMORY
  return (another_had_it or cannot_tell) and 'held_after_another' or 'held'
end

return Lock
