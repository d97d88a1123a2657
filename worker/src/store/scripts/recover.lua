-- Brings a Redis that has lost writes up to what the broker has witnessed. No other script runs meanwhile.
--
-- The worker first hands in every copy, in any order, and the latest of each thing is set aside. The phases below
-- then repeat history with the moves that jobs always make, so that lines, locks and counts follow. The marker
-- holds the progress, and any worker can carry on.

local MOST_COPIES, MOST_BYTES = 100, 2 ^ 21
-- Workers may have seen numbers beyond the last that reached the broker.
local MARGIN = 1000000
-- A job's fields that tell of other keys, and are set by its moves.
local DERIVED = {
  state = true, status = true, seq = true, moments = true, gate = true, standing = true, unjudged = true,
  has_dependants = true, audited = true, meant = true, needs = true, distant = true,
}

local recovery, loss

local function id_of(kind, name)
  return kind .. ':' .. name
end

local function set_aside(id)
  return cjson.decode(on('HGET', 'recovery:copies', id) or 'false')
end

local function rank_of(id)
  return tonumber(on('ZSCORE', 'recovery:ranks', id)) or -1
end

local function is_latest(id, rank)
  local is_later = rank > rank_of(id)
  if is_later then
    set_score('recovery:ranks', id, rank)
  end
  return is_later
end

-- What Redis did after an earlier recovery stands, though a copy that came late does not know of it.
local function knows_better(job, copy)
  return job and (math.max(job.seq, job.result or 0) >= copy.mark.number or job.seq > copy.facts.seq
    or job.seq == copy.facts.seq and job.ended and job.result == copy.facts.result)
end

-- A batch keeps its keys for as long as it lasts, which only a later tick can tell.
local function is_past_retention(copy)
  local facts = copy.facts
  return facts.state == 'ended' and facts.ended <= now - args.retention and not facts.batch and not Job.load(copy.name)
end

local function take_hold(kind, name, number, text)
  if is_latest(id_of(kind, name), number) then
    on('HSET', 'recovery:copies', id_of(kind, name), text)
    set_score('recovery:holds', id_of(kind, name), number)
  end
end

-- There is no `text` where the broker took none of the job's.
local function take_in(copy, text)
  local id, facts, number = id_of(copy.kind, copy.name), copy.facts, copy.mark.number
  recovery.highest = math.max(recovery.highest or 0, number)
  if Epoch.has(copy.mark) then
    return
  elseif copy.kind ~= 'job' then
    return take_hold(copy.kind, copy.name, number, text)
  elseif copy.batch then
    take_hold('batch', facts.batch, number, cjson.encode({ kind = 'batch', name = facts.batch, facts = copy.batch }))
  end
  if copy.shortened then
    is_latest(id_of('shortened', copy.name), number)
  end
  -- A copy which shows that the result was published counts for more than a later one which does not.
  local rank, result = copy.unsent and facts.result - 0.5 or number, not copy.shortened and facts.result or nil
  if text == '' or knows_better(Job.load(copy.name), copy) or not is_latest(id, rank) then
    return
  elseif is_past_retention(copy) then
    -- The ledger may hold far more than this Redis was sized for.
    Epoch.marker.retired = math.max(Epoch.marker.retired, facts.ended)
    on('HDEL', 'recovery:copies', id)
    for _, queue in ipairs({ 'recovery:arrivals', 'recovery:results', 'recovery:places' }) do
      set_score(queue, id, nil)
    end
  else
    on('HSET', 'recovery:copies', id, text)
    set_score('recovery:arrivals', id, facts.seq)
    set_score('recovery:results', id, result)
    set_score('recovery:places', id, not result and facts.seq or nil)
  end
end

local function doubt(job)
  -- The journal may be behind what was done.
  Job.set_text(job, 'journal', nil)
  Lifecycle.finish(job, 'in_doubt', args.state_lost)
  loss.in_doubt = loss.in_doubt + 1
end

-- For an earlier run of the job, or an earlier job with its key.
local function forget(job)
  if job.state == 'in_doubt' then
    Lifecycle.resolve(job, 'failed')
  elseif not job.ended then
    Lifecycle.finish(job, 'failed', '{}')
  end
  Feed.replace(job, nil)
  Lifecycle.retire(job)
end

local function take_facts(job, facts)
  for field in pairs(State.fields('gated')) do
    if not DERIVED[field] then
      job[field] = facts[field]
    end
  end
end

local function create(copy)
  local job, facts = {}, copy.facts
  if facts.batch then
    local is_new, batch = not Batch.load(facts.batch), Batch.open(facts.batch, facts.target)
    if is_new then
      Copy.apply_to_batch(copy.batch, batch)
    end
  end
  take_facts(job, facts)
  Job.create(job, copy.texts.head, copy.texts.body)
  Lifecycle.begin(job, nil, facts.seq)
  Pin.watch(job)
  return job
end

-- Leaves the job at a gate, with no place, slot or lock, and with all else that the copy says.
local function arrive(copy)
  local job, facts, texts = Job.load(copy.name), copy.facts, copy.texts
  if copy.stripped and job and job.digest == facts.digest and not job.stripped then
    texts.body, texts.redacted, copy.stripped = Job.text(job, 'body'), Job.text(job, 'redacted'), nil
  end
  if job and (job.seq ~= facts.seq or job.state == 'ended' or job.reads and job.ended) then
    forget(job)
    job = nil
  elseif job and job.state == 'in_doubt' then
    Lifecycle.go_on(job)
  end
  job = job or create(copy)
  if job.place then
    Lifecycle.return_to_gate(job, 'recovery')
  end
  Gate.wait_at(job, 'recovery')
  take_facts(job, facts)
  -- A retry without the journal would do again what the job has done.
  job.needs, job.stripped = facts.needs, job.stripped or copy.stripped or facts.state == 'ended' and facts.wrote or nil
  if facts.meant then
    Pin.settle(job, facts.meant)
  end
  for _, field in ipairs({ 'body', 'redacted', 'journal', 'outcome', 'summary' }) do
    Job.set_text(job, field, texts[field])
  end
  Job.note(job, 'recovered')
  loss.restored = loss.restored + 1
end

local function take_place(job, place)
  if place then
    Gate.wait_at(job, nil)
    Line.join(job, place)
  end
end

-- Whether the VM is the job's now. A job that had not written has given its lock up since.
local function take_lock(job, facts)
  local id = facts.lock
  local holder = id and Lock.is_anothers(job, id) and Job.load(Lock.holder(job.target, id))
  if holder and (holder.written or holder.ended) then
    return false
  elseif holder then
    Lock.release(holder)
    Lifecycle.start_afresh(holder)
  end
  if id then
    Lock.take(job, id)
  end
  if facts.group then
    Lock.take_group(job, facts.group, true)
  end
  return true
end

local function conclude(copy)
  local job, facts = Job.load(copy.name), copy.facts
  take_place(job, facts.held_place or facts.left_place)
  take_lock(job, facts)
  job.idle, job.resolved_by, job.made = facts.idle, facts.resolved_by, facts.made
  Pin.note_made(job)
  Outbox.mute(facts)
  Lifecycle.finish(job, facts.status, copy.texts.outcome)
  job.ended, job.failure, job.released = facts.ended, facts.failure, facts.released
  if copy.unsent then
    Outbox.unmute()
    Outbox.announce_result(job, Copy.of_job(job))
  else
    on('RPUSH', 'retained', string.format('%d %d %s', now, job.result, job.key))
  end
end

-- A job that has written goes on as after its worker's death: its last write is probed.
local function resume(copy)
  local job, facts = Job.load(copy.name), copy.facts
  local head = Line.head(job)
  take_place(job, facts.place)
  job.deadline = job.place and facts.deadline or nil
  if job.batch and job.place then
    Canary.enlist(job)
  end
  if copy.shortened or not facts.written then
    return Lifecycle.start_afresh(job)
  elseif head and head.written or not take_lock(job, facts) then
    Outbox.unmute()
    return doubt(job)
  end
  job.written, job.needs = true, nil
  Line.put_first(job)
  Lifecycle.set_status(job, 'running')
  if facts.occupying then
    Line.take_slot(job, Line.priority(job), facts.node)
    Job.enter(job, 'detached')
    job.occupying = true
  end
  Line.make_due(job, now)
end

local function restore_hold(copy)
  if copy.kind == 'target' then
    Target.set(Target.load(copy.name), 'paused_by', copy.facts.paused_by)
    Target.set(Target.load(copy.name), 'cordons', copy.facts.cordons)
  elseif Batch.load(copy.name) then
    Copy.apply_to_batch(copy.facts, Batch.load(copy.name))
  end
end

-- The ledger has every result since `ledger_from`. A job that was unfinished then, and has none there, still is.
local function doubt_unless_accounted_for(job)
  local last_seen = math.max(recovery.known_until, rank_of(id_of('job', job.key)))
  local is_shortened = rank_of(id_of('shortened', job.key)) >= last_seen
  if not job.reads and (is_shortened or last_seen < (recovery.ledger_from or math.huge)) then
    doubt(job)
  end
end

-- Each phase does a part of its work, and returns whether there may be more.

local function each_copy(queue, restore)
  return function()
    local bytes, has_time = 0, budget(2000)
    for _, id in ipairs(on('ZRANGE', queue, 0, MOST_COPIES - 1)) do
      local copy = bytes < MOST_BYTES and has_time() and set_aside(id)
      if copy then
        Outbox.mute()
        restore(copy)
        set_score(queue, id, nil)
        bytes = bytes + (copy.facts.size or 0)
        if queue ~= 'recovery:arrivals' then
          on('HDEL', 'recovery:copies', id)
        end
      end
    end
    Outbox.mute()
    return first(queue) ~= nil
  end
end

local function each_unfinished(visit)
  return function()
    recovery.cursor = recovery.cursor or Sweep.start()
    return Sweep.some(Sweep.UNFINISHED, recovery.cursor, visit)
  end
end

local function end_leases()
  recovery.cursor = recovery.cursor or Sweep.start()
  return Sweep.some({ 'running' }, recovery.cursor, function(job)
    if job.state == 'claimed' then
      Lifecycle.take_back(job, now)
    end
  end)
end

local function forget_ranks()
  return on('ZREMRANGEBYRANK', 'recovery:ranks', 0, 9999) > 0
end

local PHASES = {
  { 'leases', end_leases },
  { 'arrivals', each_copy('recovery:arrivals', arrive) },
  { 'results', each_copy('recovery:results', conclude) },
  { 'places', each_copy('recovery:places', resume) },
  { 'holds', each_copy('recovery:holds', restore_hold) },
  { 'doubts', each_unfinished(doubt_unless_accounted_for) },
  { 'ranks', forget_ranks },
  { 'reviews', each_unfinished(Lifecycle.review) },
}

local verbs = {}

function verbs.take_in()
  if recovery.phase == 'reading' then
    recovery.ledger_from = earliest(recovery.ledger_from, args.ledger_from)
    for i, copy in ipairs(args.copies) do
      take_in(copy, given_text(i))
    end
  end
end

function verbs.finish_reading()
  if recovery.phase == 'reading' then
    local seen = math.max(args.mark and args.mark.number or 0, worker_mark and worker_mark.number or 0)
    skip_sequence_to(math.max(seen, recovery.highest or 0, latest_in_sequence()) + MARGIN)
    Epoch.marker.accounted, recovery.phase = latest_in_sequence(), PHASES[1][1]
  end
end

function verbs.restore()
  local number = 1
  while PHASES[number][1] ~= recovery.phase do
    number = number + 1
  end
  local has_more = PHASES[number][2]()
  if recovery.phase ~= 'reviews' then
    -- A review could end a job whose true result has yet to come back. The last phase reviews them all.
    Review.run(function() end)
  end
  if not has_more and PHASES[number + 1] then
    recovery.phase, recovery.cursor = PHASES[number + 1][1], nil
  elseif not has_more then
    Epoch.marker.recovery, loss.recovered = nil, now
    Outbox.push({ loss = loss })
  end
end

return Script.run(function()
  recovery, loss = Epoch.marker.recovery, Epoch.marker.loss
  if recovery then
    verbs[args.verb]()
    Epoch.save()
  end
  return { phase = Epoch.marker.recovery and recovery.phase, loss = loss }
end, { unchecked = true })
