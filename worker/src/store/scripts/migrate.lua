-- Brings what an earlier release stored into this one's format, a batch of jobs at a time.
--
-- Nothing is written while a worker of an earlier format is connected. The first batch then stamps the marker with
-- this format, which shuts such workers out for good, and notes in it how far the migration has come. Until that
-- note is gone no other script runs, so the indexes stand still, and any worker can carry on where another stopped.
--
-- A worker that has registered in this format does not wait. The upgrade is over by then, and an earlier marker comes
-- from a backup, or from a leftover worker that found Redis empty and may never leave.

local BATCH = 250
-- A body may be as large as 1 MiB.
local REDACTED_AT_ONCE = 25

-- Whether a body of format 1 may hold a secret. The worker decides, since Lua can make no digest.
local function may_hold_secret(body)
  for _, sign in ipairs({ '"password":', '"user_data":', '"gce":', '://' }) do
    if body:find(sign, 1, true) then
      return true
    end
  end
end

-- STEPS[n] takes a job from format n to n + 1. Fields that its new state does not have are dropped afterwards.
local STEPS = {}

-- A canary was a job. Those that have succeeded still count, and those in line make their VMs canaries.
local function list_in_batch(job, batch)
  if not batch.trying then
    batch.trying, batch.proven = 0, math.min(batch.succeeded, batch.canary or 0)
    Batch.changed(batch)
  end
  job.unjudged = job.gate == 'batch' or nil
  Canary.note_spelling(job)
  Canary.list(job)
  if job.place then
    Canary.enlist(job)
  end
end

-- Only the head named a job's client, last but for a trace. A name with an escape is no configured client's.
local function list_for_client(job)
  local head = (Job.text(job, 'head') or ''):gsub(',"traceparent":"[^"]*"}$', '}')
  job.client = head:match(',"client":"([^"\\]+)"}$')
  if job.client then
    set_score('index:client:' .. job.client, job.key, job.seq)
  end
  if job.ended then
    Feed.add(job)
  end
end

-- A dependant could wait in its line for a job of another, and leaves it at its review.
local function list_in_queues(job)
  if not job.ended then
    Backlog.count_for_client(job, 1)
  end
  for _, priority in ipairs(job.state == 'in_line' and { 'normal', 'bulk' } or {}) do
    local due = on('ZSCORE', 'due:' .. priority .. ':' .. job.target, Job.ticket(job))
    if due then
      Queue.set(job, priority, due)
    end
  end
  if job.state == 'in_line' and job.needs then
    set_score('reviews', Job.ticket(job), 0)
  end
end

-- A job of format 1 had no `state`, and was in whichever its fields implied.
STEPS[1] = function(job)
  for old, new in pairs({ joined = 'place', claimed = 'claimed_at', sending = 'step', needed = 'has_dependants' }) do
    job[new], job[old] = job[old], nil
  end
  job.state = job.status == 'in_doubt' and 'in_doubt' or job.ended and 'ended' or job.token and 'claimed'
    or job.occupying and 'detached' or job.place and 'in_line' or 'gated'
  job.result_epoch = job.result and Epoch.marker.id
  if job.state == 'claimed' then
    Lock.stop_waiting(job)
  elseif job.state == 'detached' then
    set_score('running:' .. job.target, Job.ticket(job), job.due)
  end
  list_for_client(job)
  list_in_queues(job)
  -- A job in doubt cancelled its dependants and forgot them. One whose review is still due must not wait for it.
  for key in pairs(job.needs or {}) do
    if Job.load(key) and Job.load(key).status == 'in_doubt' then
      job.needs[key] = 0
    end
  end
  if job.status ~= 'succeeded' or may_hold_secret(Job.text(job, 'body') or '') then
    on('SADD', 'unredacted', job.key)
  end
  -- A batch did not list its actions. The head is not decoded, since cjson refuses some of what metadata may hold.
  local batch = job.batch and Batch.load(job.batch)
  if batch then
    Batch.note_action(batch, Job.text(job, 'head'):match('"action":"([^"]+)"'))
    list_in_batch(job, batch)
  end
end

local function convert(job)
  while job.v < FORMAT do
    STEPS[job.v](job)
    job.v = job.v + 1
  end
  Job.enter(job, job.state)
end

local function earlier_workers()
  local count = 0
  for format = 1, FORMAT - 1 do
    count = count + redis.call('PUBSUB', 'numsub', Epoch.wake_channel(format))[2]
  end
  return count
end

-- Every job is in the index of its status. Returns whether there may be more.
local function convert_batch(cursor)
  local room = BATCH
  while room > 0 and args.statuses[cursor.index] do
    local index = 'index:status:' .. args.statuses[cursor.index]
    local rows = on('ZRANGEBYSCORE', index, '(' .. cursor.seq, '+inf', 'WITHSCORES', 'LIMIT', 0, room)
    for i = 1, #rows, 2 do
      local job = Job.load(rows[i])
      if job then
        convert(job)
      end
      cursor.seq, room = rows[i + 1], room - 1
    end
    if room > 0 then
      cursor.index, cursor.seq = cursor.index + 1, 0
    end
  end
  return room == 0
end

-- From now on a job that may yet run is pinned, and stopped by a failed snapshot, like a new one.
local function guard(job, traits)
  Job.set_traits(job, traits)
  Line.list_alias(job)
  Pin.watch(job)
  if job.state ~= 'ended' then
    Snapshot.watch(job)
  end
end

-- Format 1 kept a job's secrets to the end, its head had a digest of them, and it had no traits. This stores what
-- the worker has made of the jobs that it was given last time, and gives it the next ones.
local function exchange_redactions()
  for _, redaction in ipairs(args.redactions) do
    local job = on('SREM', 'unredacted', redaction.key) == 1 and Job.load(redaction.key)
    if job and redaction.traits and job.status ~= 'succeeded' then
      guard(job, redaction.traits)
    end
    if job and redaction.body then
      Job.set_text(job, 'head', redaction.head)
      Job.set_text(job, 'redacted', redaction.body)
      if job.status == 'succeeded' then
        Job.drop_secrets(job)
      end
    end
  end
  local unredacted = {}
  for i, key in ipairs(on('SRANDMEMBER', 'unredacted', REDACTED_AT_ONCE)) do
    local job = Job.load(key)
    unredacted[i] = { key = key, head = Job.text(job, 'head'), body = Job.text(job, 'body') }
  end
  return unless_empty(unredacted)
end

local function operation()
  local marker = Epoch.marker
  if Epoch.obstacle() ~= 'earlier_format' then
    return { migration = 'done' }
  end
  local seal_key = on('GET', 'seal-key') or nil
  if Epoch.format < FORMAT then
    local workers = earlier_workers()
    if not args.has_registered and (workers > 0 or not args.may_begin) then
      return { migration = { standing_by = { earlier_workers = workers } }, seal_key = seal_key }
    end
    marker.v, marker.suspect, marker.migration = nil, nil, { index = 1, seq = 0 }
  end
  -- One batch is finished with the worker before the next is begun.
  local has_more = args.statuses[marker.migration.index] and (args.redactions[1] or convert_batch(marker.migration))
  local unredacted = exchange_redactions()
  if not has_more and not unredacted then
    marker.migration = nil
  end
  Epoch.save()
  return { migration = marker.migration and 'under_way' or 'done', seal_key = seal_key, unredacted = unredacted }
end

return Script.run(operation, { no_epoch = true, earlier_format = true, unchecked = true })
