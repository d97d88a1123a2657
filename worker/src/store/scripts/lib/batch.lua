-- A batch is the JSON at batch:<id>, with the sets of its unfinished and its active jobs.
-- A job is active from when it joins its line.

local Batch = {}

local loaded_batches, changed_batches = {}, {}
local LIMITS = { 'max_parallel', 'max_failures', 'canary', 'one_per_label' }
local WHEN_RISKY = { canary = 1, max_failures = 3 }
-- The next VM may be the last healthy replica of the one that has failed.
local WITH_REPLICAS = { max_failures = 1 }
local WHEN_OFF = { canary = 0, max_failures = math.huge, max_parallel = math.huge }
local RESUMED_AT_ONCE = 50

Batch.TALLY = {
  succeeded = 'succeeded', failed = 'failed', in_doubt = 'failed', cancelled = 'skipped', expired = 'skipped',
}

function Batch.load(id)
  if loaded_batches[id] == nil then
    loaded_batches[id] = cjson.decode(on('GET', 'batch:' .. id) or 'false')
  end
  return loaded_batches[id] or nil
end

function Batch.changed(batch)
  loaded_batches[batch.id], changed_batches[batch.id] = batch, batch
end

function Batch.open(id, target)
  local batch = Batch.load(id) or {
    id = id, succeeded = 0, failed = 0, skipped = 0, forgiven = 0, state = 'running', targets = {},
    trying = 0, proven = 0,
  }
  batch.targets[target] = true
  Batch.changed(batch)
  return batch
end

-- `author` has the rights of the client that gives them. Failures under other limits do not count toward these.
function Batch.set_limits(batch, settings, author)
  for _, field in ipairs(LIMITS) do
    batch[field] = settings[field]
  end
  batch.author, batch.forgiven = author, batch.failed
end

-- What a limit comes to. The batch keeps what was given, since a later job may be the first that is risky.
function Batch.limit(batch, field)
  local limit = batch[field] or batch.one_per_label and WITH_REPLICAS[field] or batch.risky and WHEN_RISKY[field]
  return type(limit) == 'number' and limit or WHEN_OFF[field]
end

-- A client may join a batch only if it may submit each action that the batch has had.
function Batch.note_action(batch, action)
  batch.actions = batch.actions or {}
  if not batch.actions[action] then
    batch.actions[action] = true
    Batch.changed(batch)
  end
end

function Batch.contradicts(settings)
  local batch = Batch.load(settings.id)
  for _, field in ipairs(LIMITS) do
    if batch and batch[field] ~= settings[field] then
      return 'batch.' .. field .. ': earlier jobs of this batch gave ' .. (batch[field] or 'no value')
    end
  end
end

function Batch.status(batch)
  local unfinished = on('SCARD', 'batch-unfinished:' .. batch.id)
  return {
    batch = name_of(batch.id),
    owner = owner_of(batch.id),
    state = batch.cancelled_by and 'cancelled' or unfinished == 0 and 'drained' or batch.paused and 'paused'
      or 'running',
    total = unfinished + batch.succeeded + batch.failed + batch.skipped,
    unfinished = unfinished,
    active = on('SCARD', 'batch-active:' .. batch.id),
    succeeded = batch.succeeded,
    failed = batch.failed,
    skipped = batch.skipped,
    reason = batch.paused,
  }
end

function Batch.flush(copy_of)
  for id, batch in pairs(changed_batches) do
    local status = Batch.status(batch)
    if status.state == 'paused' or batch.state == 'paused' then
      set_score('paused-batches', id, status.state == 'paused' and now or nil)
    end
    if status.state ~= batch.state then
      batch.state = status.state
      Outbox.push({ batch = status }, false, status.state ~= 'drained' and copy_of(batch) or nil)
    end
    on('SET', 'batch:' .. id, cjson.encode(batch))
    on('ZADD', 'batches', now, id)
    if owner_of(id) then
      on('ZADD', 'batches:' .. owner_of(id), now, id)
    end
  end
end

function Batch.has_room_for(job)
  local batch = Batch.load(job.batch)
  local limit = Batch.limit(batch, 'max_parallel')
  return not (batch.paused or batch.resuming) and (job.place or on('SCARD', 'batch-active:' .. batch.id) < limit)
end

function Batch.review(batch, set)
  Review.all_of(set .. ':' .. batch.id)
end

function Batch.pause(batch, reason)
  if not batch.paused then
    batch.paused = reason
    Batch.changed(batch)
    Batch.review(batch, 'batch-active')
  end
end

-- The jobs that the pause recalled from their lines may not all have left yet. If the gate opened now, those that
-- have left would come back behind later ones that have not.
function Batch.resume(batch)
  batch.paused, batch.forgiven, batch.resuming = nil, batch.failed, Review.is_behind() or nil
  Batch.changed(batch)
  if batch.resuming then
    on('SADD', 'resuming', batch.id)
  end
  Review.first_of('batch-queue:' .. batch.id)
end

-- For when no review is left to do.
function Batch.finish_resuming()
  for _, id in ipairs(on('SPOP', 'resuming', RESUMED_AT_ONCE)) do
    local batch = Batch.load(id)
    if batch then
      batch.resuming = nil
      Batch.changed(batch)
      Review.first_of('batch-queue:' .. id)
    end
  end
end

local function is_over_budget(batch)
  return batch.failed - batch.forgiven >= Batch.limit(batch, 'max_failures')
end

function Batch.check_budget(batch)
  if is_over_budget(batch) then
    Batch.pause(batch, 'max_failures (' .. Batch.limit(batch, 'max_failures') .. ') was reached')
  end
end

-- A drained batch keeps its pause for jobs that may yet arrive. It holds none back, and nobody was told of it, so it
-- ends with the failure that caused it.
local function lift_unseen_pause(batch)
  if batch.state == 'drained' and batch.paused and batch.paused:find('^max_failures') and not is_over_budget(batch) then
    batch.paused = nil
  end
end

function Batch.is_unfinished(id)
  return on('EXISTS', 'batch-unfinished:' .. id) == 1
end

function Batch.count(job, old_status, new_status)
  local batch = job.batch and Batch.load(job.batch)
  local old, new = Batch.TALLY[old_status], Batch.TALLY[new_status]
  if not batch or old == new then
    return
  end
  if old then
    batch[old] = batch[old] - 1
    batch.forgiven = math.min(batch.forgiven, batch.failed)
  end
  if old == 'failed' and not new then
    lift_unseen_pause(batch)
  end
  if new then
    batch[new] = batch[new] + 1
  end
  if new == 'failed' and job.idle then
    batch.forgiven = batch.forgiven + 1
  elseif new == 'failed' then
    Batch.check_budget(batch)
  end
  Batch.changed(batch)
  Review.first_of('batch-queue:' .. batch.id)
end

local function membership(command, set)
  return function(job)
    if job.batch then
      on(command, set .. ':' .. job.batch, Job.ticket(job))
      Batch.changed(Batch.load(job.batch))
      if command == 'SREM' then
        Review.first_of('batch-queue:' .. job.batch)
      end
    end
  end
end

Batch.add, Batch.remove = membership('SADD', 'batch-unfinished'), membership('SREM', 'batch-unfinished')
Batch.activate, Batch.deactivate = membership('SADD', 'batch-active'), membership('SREM', 'batch-active')

-- A batch is remembered as long as any of its jobs is.
function Batch.forget_if_empty(job)
  if job.batch and on('EXISTS', 'index:batch:' .. job.batch) == 0 then
    on('UNLINK', 'batch:' .. job.batch, prefix .. 'canaries:' .. job.batch)
    on('ZREM', 'batches', job.batch)
    if owner_of(job.batch) then
      on('ZREM', 'batches:' .. owner_of(job.batch), job.batch)
    end
    loaded_batches[job.batch], changed_batches[job.batch] = false, nil
  end
end

return Batch
