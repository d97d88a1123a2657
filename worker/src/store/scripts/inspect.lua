-- Reads jobs, targets, workers and batches. It changes none, and never scans the keyspace.

-- A page may come back short, with a cursor, rather than hold Redis for long.
local PAGE_BUDGET = 1500
-- Or fill the worker that asked for it.
local LARGEST_PAGE = 6 * 2 ^ 20
local LOSS_SHOWN_FOR = 24 * 3600000
local MOST_AFFECTED = 100

local function why_held(job, target)
  if job.gate == 'not_before' then
    return { reason = 'not_before', ['until'] = job.not_before }
  elseif job.gate == 'after' then
    local key = Gate.dependency_out_of_line(job)
    return { reason = 'after', job = key, detail = key and Job.load(key).status }
  elseif job.gate == 'window' then
    return { reason = 'window', ['until'] = select(2, Target.window(target)) }
  end
  local batch = Batch.load(job.batch)
  return { reason = batch.paused and 'batch_paused' or 'batch_full', detail = batch.paused or Canary.awaited(batch) }
end

local function why_waiting(job)
  local target = Target.load(job.target)
  if job.ended or job.state == 'claimed' then
    return nil
  elseif Epoch.marker.unchecked then
    return Demand.obstacle(target)
  elseif job.state == 'gated' then
    return why_held(job, target)
  end
  local head, doubt = Line.head(job), Line.doubt(job)
  if head ~= job and doubt and not job.reads then
    return { reason = 'job_in_doubt', job = doubt }
  elseif Demand.obstacle(target) then
    return Demand.obstacle(target)
  elseif head ~= job then
    return { reason = 'job_ahead', job = head and head.key }
  elseif job.needs then
    return { reason = 'after', job = (next(job.needs)) }
  elseif job.behind then
    return { reason = Job.load(job.behind).ended and 'job_in_doubt' or 'job_ahead', job = job.behind }
  elseif job.blocked then
    return { reason = 'vm_locked', job = Lock.holder(job.target, job.blocked) }
  elseif job.waiting then
    return { reason = 'platform', detail = job.waiting }
  elseif job.due > now then
    return { reason = 'backoff', ['until'] = job.due }
  end
  local settings = target.settings
  if job.state == 'in_line' and Target.free_slots(target) <= 0 then
    return { reason = 'no_slot', detail = tostring(settings.max_concurrent) }
  elseif job.crowded and Node.is_full(target, job.node, job.crowded) then
    return { reason = 'node_full', detail = job.node }
  elseif job.bulk and not Target.has_free_bulk_slot(target) then
    return { reason = 'no_slot', detail = settings.max_concurrent - settings.reserved_slots .. ' bulk' }
  elseif Target.is_rate_limited(target) then
    return { reason = 'rate_limit' }
  end
  return { reason = 'no_worker' }
end

local function job_view(job)
  return {
    snapshot = Outbox.snapshot(job), waiting = why_waiting(job), ended = job.ended, arrival = Pin.arrival(job),
    runs = job.runs or 1,
  }
end

local views = {}

function views.job()
  local job = Job.load(args.key)
  if not job then
    return {}
  end
  local view = job_view(job)
  view.timeline, view.result = Job.text(job, 'timeline'), job.ended and Outbox.replay(job)
  return { found = view }
end

-- The smallest index that holds every match, or else those that between them hold every job.
local function indexes_to_search()
  local best, size = {}, math.huge
  for i, status in ipairs(args.statuses) do
    best[i] = 'index:status:' .. status
  end
  local only_target = args.targets and not args.targets[2] and args.targets[1] or nil
  local wanted = {
    target = only_target, vm = args.vm, status = args.status, batch = args.batch, client = args.client,
    owner = args.owner,
  }
  for kind, name in pairs(wanted) do
    local index = 'index:' .. kind .. ':' .. name
    if on('ZCARD', index) < size then
      best, size = { index }, on('ZCARD', index)
    end
  end
  return best
end

local function newest_before(cursor, indexes)
  local keys, seqs, below = {}, {}, cursor and '(' .. cursor or '+inf'
  for _, index in ipairs(indexes) do
    local rows = on('ZREVRANGEBYSCORE', index, below, '-inf', 'WITHSCORES', 'LIMIT', 0, 100)
    spend(#rows / 10)
    for i = 1, #rows, 2 do
      keys[#keys + 1], seqs[rows[i]] = rows[i], tonumber(rows[i + 1])
    end
  end
  table.sort(keys, function(a, b) return seqs[a] > seqs[b] end)
  return { unpack(keys, 1, math.min(#keys, 100)) }
end

local function matches(job)
  local on_target = not args.targets
  for _, name in ipairs(args.targets or {}) do
    on_target = on_target or name == job.target
  end
  return on_target and job.subject == (args.vm or job.subject) and job.status == (args.status or job.status)
    and job.batch == (args.batch or job.batch) and job.client == (args.client or job.client)
    and (job.submitted or job.admitted) >= (args.since or 0) and (not args.owner or owner_of(job.key) == args.owner)
end

-- The indexes are in the order of admission, apart from jobs that were retried.
local function is_before_all_that_match(job)
  return args.since and job.admitted < args.since and not job.retried_by
end

local function job_with_key()
  local job = Job.load(args.key)
  return { jobs = job and job.seq < (args.cursor or math.huge) and matches(job) and { job_view(job) } or nil }
end

function views.jobs()
  if args.key then
    return job_with_key()
  end
  local indexes, cursor, found, bytes = indexes_to_search(), args.cursor, {}, 0
  local has_time = budget(PAGE_BUDGET)
  while true do
    local keys = newest_before(cursor, indexes)
    for _, key in ipairs(keys) do
      if not has_time() then
        return { jobs = unless_empty(found), cursor = cursor }
      end
      local job = Job.load(key)
      if is_before_all_that_match(job) then
        return { jobs = unless_empty(found) }
      elseif matches(job) then
        if #found == args.limit or bytes >= LARGEST_PAGE then
          return { jobs = found, cursor = cursor }
        end
        local view = job_view(job)
        bytes = bytes + Memory.footprint(view.snapshot.head) + Memory.footprint(view.snapshot.outcome or '')
        table.insert(found, view)
      end
      cursor = job.seq
    end
    if #keys < 100 then
      return { jobs = unless_empty(found) }
    end
  end
end

local function keys_that_match(tickets)
  local keys = {}
  for _, ticket in ipairs(tickets) do
    local job = Job.of(ticket)
    keys[#keys + 1] = job and not job.ended and matches(job) and name_of(job.key) or nil
  end
  return unless_empty(keys)
end

function views.context()
  local job = Job.load(args.key)
  if not job then
    return {}
  end
  local dependants = on('SRANDMEMBER', 'dependants:' .. job.key, MOST_AFFECTED)
  table.sort(dependants)
  return { context = {
    dependants = keys_that_match(dependants), behind = keys_that_match(Line.behind(job, MOST_AFFECTED)),
    retry_refusal = Lifecycle.why_no_retry(job),
  } }
end

local function full_nodes(target)
  local full = {}
  for _, node in ipairs(Node.crowded(target)) do
    full[#full + 1] = Node.is_full(target, node, 'bulk') and node or nil
  end
  table.sort(full)
  return full
end

local function recent_loss()
  local loss = Epoch.marker.loss
  return loss and (loss.recovered or now) > now - LOSS_SHOWN_FOR and loss or nil
end

local function target_view(target)
  local name, waiting, workers = target.name, Demand.waiting(target), #Target.workers(target)
  return {
    name = name,
    driver = target.settings.driver or '',
    -- It is not marked `down` for that, since its jobs must still count as `runnable` for an autoscaler.
    up = workers > 0 and not target.down,
    reason = not target.registered and 'it was forgotten, and is listed until its last jobs have ended or are resolved'
      or workers == 0 and 'no worker has it in its configuration' or target.down,
    workers = workers,
    workers_out = unless_empty(Target.workers_out(target)),
    paused_by = target.paused_by,
    throttled = Target.throttle_end(target),
    full_nodes = unless_empty(full_nodes(target)),
    backlog = Target.number(target, 'backlog'),
    in_doubt = Target.number(target, 'in_doubt'),
    running = on('ZCARD', 'running:' .. name),
    runnable = waiting.no_worker or 0,
    waiting = waiting,
    max_concurrent = target.settings.max_concurrent,
    loss = recent_loss(),
    oldest = tonumber(on('ZRANGE', 'lined:' .. name, 0, 0, 'WITHSCORES')[2]),
  }
end

function views.targets()
  local names, found = on('SMEMBERS', 'targets'), {}
  table.sort(names)
  for i, name in ipairs(names) do
    found[i] = target_view(Target.load(name))
  end
  return { targets = unless_empty(found) }
end

function views.remains()
  local target = Target.load(args.name)
  return { remains = { Target.number(target, 'backlog'), Target.number(target, 'in_doubt') } }
end

function views.workers()
  local found, rows = {}, on('ZRANGE', 'workers', 0, -1, 'WITHSCORES')
  local outs = {}
  for _, name in ipairs(on('SMEMBERS', 'targets')) do
    for _, out in ipairs(Target.workers_out(Target.load(name))) do
      outs[out.worker] = outs[out.worker] or {}
      outs[out.worker][name] = out.reason
    end
  end
  for i = 1, #rows, 2 do
    local id = rows[i]
    table.insert(found, {
      id = id, is_live = tonumber(rows[i + 1]) > now, profile = on('HGET', 'profiles', id), outs = outs[id],
      running = tonumber(on('HGET', 'loads', id)) or 0, capacity = tonumber(on('HGET', 'capacities', id)) or 0,
    })
  end
  return { workers = unless_empty(found) }
end

local function batch_view(id)
  local batch = Batch.load(id)
  if not batch then
    return nil
  end
  local view, targets = Batch.status(batch), {}
  for name in pairs(batch.targets) do
    table.insert(targets, name)
  end
  view.targets = targets
  return view
end

function views.batch()
  return { batches = unless_empty({ batch_view(args.id) }) }
end

function views.batches()
  local found = {}
  local index = args.paused and 'paused-batches' or args.owner and 'batches:' .. args.owner or 'batches'
  -- The paused ones of all owners are listed together.
  for _, id in ipairs(on('ZREVRANGE', index, 0, args.paused and args.owner and -1 or args.limit - 1)) do
    found[#found + 1] = #found < args.limit and owner_of(id) == (args.owner or owner_of(id)) and batch_view(id) or nil
  end
  return { batches = unless_empty(found) }
end

-- By its uid, or else of the VM that was last seen under a spelling.
function views.history()
  return History.read(args.target, args.vm, args.spelling, args.limit)
end

-- What a job was submitted as, without its secrets. The text is missing if that is no longer kept.
function views.body()
  local job = Job.load(args.key)
  return true, { job and (Job.text(job, 'redacted') or Job.text(job, 'body')) or nil }
end

return Script.run(views[args.view], { unchecked = true })
