-- Locks on native ids keep apart the jobs that spell one VM differently, and so stand in different lines.
-- A job has one lock at most. Those that it blocks are made due when it lets go.

local Lock = {}

local UNLOCK_MEMORY = 300000

function Lock.holder(target, id)
  return on('HGET', 'locks:' .. target, id) or nil
end

function Lock.is_anothers(job, id)
  return (Lock.holder(job.target, id) or job.key) ~= job.key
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

-- Makes the job due, if the lock that it waits for is free.
function Lock.recheck(job)
  if job.blocked and not Lock.holder(job.target, job.blocked) then
    Lock.stop_waiting(job)
    Line.make_due(job, now)
  end
end

local function note_unlock(job, spelling)
  local unlock = cjson.encode({ subject = job.subject, at = now })
  on('SET', 'unlocked:' .. job.target .. ':' .. spelling, unlock, 'PX', UNLOCK_MEMORY)
end

-- Whether a job of another line has had the VM with this id or alias since this one was claimed.
function Lock.has_changed_hands(job, spelling)
  local last = cjson.decode(on('GET', 'unlocked:' .. job.target .. ':' .. spelling) or 'false')
  return last and last.subject ~= job.subject and last.at >= job.claimed_at
end

-- Whether what the job has read of the VM since its claim may be out of date.
function Lock.may_be_stale(job, id)
  return now - job.claimed_at >= UNLOCK_MEMORY or Lock.has_changed_hands(job, id)
end

local function release_group(job)
  if job.group and on('HGET', 'groups', job.group) == job.key then
    on('HDEL', 'groups', job.group)
  end
  job.group = nil
end

-- For `one_per_label`. A job has its group for as long as its VM. In a recovery, one that `has_written` gets it back.
function Lock.take_group(job, group, has_written)
  -- The failure that has just freed the group may have paused the batch.
  if not has_written and (Batch.load(job.batch).paused or (on('HGET', 'groups', group) or job.key) ~= job.key) then
    return false
  end
  release_group(job)
  on('HSET', 'groups', group, job.key)
  job.group = group
  Job.changed(job)
  return true
end

function Lock.release(job)
  if not job.lock then
    return
  end
  release_group(job)
  local vm = job.target .. ':' .. job.lock
  on('HDEL', 'locks:' .. job.target, job.lock)
  note_unlock(job, job.lock)
  if job.alias then
    note_unlock(job, job.alias)
  end
  job.lock = nil
  Job.changed(job)
  for _, ticket in ipairs(Review.few_of('blocked:' .. vm)) do
    Lock.recheck(Job.of(ticket))
  end
end

-- For an id that is not another's.
function Lock.take(job, id)
  if job.lock ~= id then
    Lock.release(job)
    on('HSET', 'locks:' .. job.target, id, job.key)
    job.lock = id
    Job.changed(job)
  end
end

return Lock
