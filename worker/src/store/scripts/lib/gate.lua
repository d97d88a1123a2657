-- What keeps a job out of its line: `not_before`, `after`, a maintenance window, a canary or its batch. And what
-- ends a job before it has started: a cancel, a job in `after` or a snapshot that did not succeed, a later VM, or
-- its deadline.

local Gate = {}

local function queue_of(job, gate)
  return gate == 'window' and 'window-queue:' .. job.target
    or (gate == 'canary' or gate == 'batch') and gate .. '-queue:' .. job.batch
end

local function has_someone_ahead(job, gate)
  local ticket = not job.place and first(queue_of(job, gate))
  return ticket and ticket < Job.ticket(job)
end

-- Notes when a wait that the job asked for has ended. Its latency counts from the last, or from `not_before`.
function Gate.note_release(job, time)
  job.released = math.max(job.released or 0, math.min(time, now))
end

-- Moves the job to this gate, or to none.
function Gate.wait_at(job, gate)
  if job.gate == gate then
    return
  elseif job.gate and job.gate ~= 'recovery' and job.gate ~= 'not_before' then
    Gate.note_release(job, now)
  end
  local old_queue, new_queue = queue_of(job, job.gate), queue_of(job, gate)
  if old_queue then
    on('ZREM', old_queue, Job.ticket(job))
    Review.first_of(old_queue)
  end
  if new_queue then
    on('ZADD', new_queue, job.seq, Job.ticket(job))
  end
  job.gate = gate
  Canary.note(job)
  Job.changed(job)
end

-- Notes what the job's `after` still needs, and asks those jobs to have it reviewed.
function Gate.add_dependencies(job)
  for _, key in ipairs(job.after or {}) do
    local dependency = Job.load(key)
    if dependency and dependency.status ~= 'succeeded' then
      job.needs = job.needs or {}
      job.needs[key] = dependency.seq
    end
    if dependency and dependency.state ~= 'ended' then
      on('SADD', 'dependants:' .. key, Job.ticket(job))
      dependency.has_dependants = true
      Job.changed(dependency)
    end
  end
end

-- Drops from `needs` what has succeeded, and returns a job that never will. One in doubt still may.
local function failed_dependency(job)
  for key, seq in pairs(job.needs or {}) do
    local dependency = Job.load(key)
    if not dependency or dependency.seq ~= seq then
      return key, 'did not succeed'
    elseif dependency.status == 'succeeded' then
      job.needs[key] = nil
      Gate.note_release(job, dependency.ended)
      Job.changed(job)
    elseif dependency.state == 'ended' then
      return key, 'ended ' .. dependency.status
    end
  end
  if job.needs and next(job.needs) == nil then
    job.needs = nil
  end
end

local function max_age(job)
  return Target.load(job.target).settings.max_age
end

-- Gives a new job the deadline and the latency that follow from its time in the broker, unless it has a wait ahead.
-- Its batch counts as no such wait here, or each job of a stale rollout would be the next one's excuse.
function Gate.count_age_from(job, published)
  local since = math.max(math.min(published, now), job.not_before or 0)
  for _, key in ipairs(job.after or {}) do
    since = math.max(since, Job.load(key).ended or now)
  end
  if job.windowed then
    local is_open, opened = Target.window(Target.load(job.target))
    since = math.max(since, is_open and (opened or 0) or now)
  end
  job.deadline = since < now and since + max_age(job) or nil
  job.submitted = published < now and published or nil
  if since > published then
    Gate.note_release(job, since)
  end
end

-- The status and the failure with which a job that has not started must end, if it must.
function Gate.ending(job)
  -- A job may wait for `after` in its line, and does not age meanwhile.
  if job.needs and job.deadline and not job.expires_at then
    job.deadline = now + max_age(job)
    Job.changed(job)
  end
  local deadline = job.expires_at or job.deadline
  local dependency, how = failed_dependency(job)
  local snapshot = Snapshot.missed_by(job)
  if job.batch and not job.cancelled_by then
    job.cancelled_by = Batch.load(job.batch).cancelled_by
  end
  if job.cancelled_by then
    return 'cancelled', { code = 'cancelled', message = 'cancelled by an operator' }
  elseif dependency then
    return 'cancelled', { code = 'dependency_failed', message = 'after: job `' .. name_of(dependency) .. '` ' .. how }
  elseif snapshot then
    local may_name = not owner_of(job.key) or owner_of(job.key) == owner_of(snapshot.key)
    local which = may_name and 'the snapshot `' .. name_of(snapshot.key) .. '`' or 'a snapshot'
    local message = which .. ' before it ended ' .. snapshot.status .. '; retry this job to run it all the same'
    return 'cancelled', { code = 'dependency_failed', message = message }
  elseif job.replaced then
    local message = job.subject .. ' is a later VM than the one that this job was submitted for'
    return 'failed', { code = 'precondition_failed', message = message }
  elseif deadline and now >= deadline and not job.expires_at and job.state == 'gated' then
    local message = "by its timestamp, the message was older than max_age when a worker took it in; "
      .. "if the workers were not away, check the sender's clock"
    return 'expired', { code = 'expired', message = message }
  elseif deadline and now >= deadline then
    return 'expired', { code = 'expired', message = 'the job had not started by its deadline' }
  end
end

local function is_stalled(job)
  return job.state == 'in_doubt' or job.behind_doubt
end

-- Notes whether this job, which is in line, depends on one in doubt, directly or through others.
function Gate.note_doubt(job)
  local behind_doubt
  for key in pairs(job.needs or {}) do
    behind_doubt = behind_doubt or is_stalled(Job.load(key)) or nil
  end
  if behind_doubt ~= job.behind_doubt then
    job.behind_doubt = behind_doubt
    Job.changed(job)
    Review.dependants_of(job)
  end
end

-- Only a place in the job's own line counts, where the dependency holds up all behind it anyway. Reads pass a doubt,
-- so one that cannot must not stand in their way.
local function place_of(dependency, job)
  local shares_line = dependency.target == job.target and dependency.subject == job.subject
  return shares_line and not (job.reads and is_stalled(dependency)) and (dependency.place or dependency.held_place)
end

-- A job joins its line once those that it depends on have succeeded, or are ahead of it in that same line.
function Gate.dependency_out_of_line(job)
  for key in pairs(job.needs or {}) do
    local dependency = Job.load(key)
    local place = dependency and place_of(dependency, job)
    if dependency and (not place or place > (job.place or math.huge)) then
      return key
    end
  end
end

-- The first gate that is closed to the job. Asking may make its VM a canary.
function Gate.closed(job)
  if job.not_before and now < job.not_before then
    return 'not_before'
  elseif Gate.dependency_out_of_line(job) then
    return 'after'
  elseif job.windowed and (not Target.window(Target.load(job.target)) or has_someone_ahead(job, 'window')) then
    return 'window'
  elseif job.batch and not Canary.admits(job, has_someone_ahead(job, 'canary')) then
    return 'canary'
  elseif job.batch and (not Batch.has_room_for(job) or has_someone_ahead(job, 'batch')) then
    return 'batch'
  end
end

-- Whether a review would leave this job, which is in line, where it is.
function Gate.lets_start(job)
  return job.written or not (Gate.ending(job) or Gate.closed(job))
end

return Gate
