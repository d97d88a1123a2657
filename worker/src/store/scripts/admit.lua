-- Admits jobs in the order in which the broker delivered them.
-- The texts are each job's head, its body, and its body without secrets, which is empty if it has none.
-- It returns the copies that the broker is to hold, as texts.

local MOST_REPLIES = 100
-- Small messages can ask for large records. Past this much in one script, they get the short answer.
local MOST_RETURNED = 4 * 2 ^ 20

local returned = 0
-- The bytes of the jobs that this script has yet to look at, or has not recorded. Redis counts them as in use.
local unrecorded = 0

local function may_return(job, field)
  local is_within = returned < MOST_RETURNED
  returned = returned + (is_within and Memory.footprint(Job.text(job, field) or '') or 0)
  return is_within
end

local function replay(job)
  local summary = not may_return(job, 'outcome') and Job.text(job, 'summary')
  local notice = Outbox.replay(job)
  notice.about.job.outcome = summary or notice.about.job.outcome
  return notice
end

local function size_of(incoming)
  return #incoming.head + #incoming.body + #incoming.redacted
end

local copies = {}

local function hold(job)
  table.insert(copies, Copy.encode(Copy.of_job(job)))
end

-- Returns whether the list has grown.
local function add_reply(job, reply)
  job.replies = job.replies or {}
  for _, known in ipairs(job.replies) do
    if known.to == reply.to and known.correlation_id == reply.correlation_id then
      return
    end
  end
  local is_full = #job.replies == MOST_REPLIES
  if is_full then
    table.remove(job.replies, 2)
  end
  table.insert(job.replies, reply)
  Job.changed(job)
  return not is_full
end

local function duplicate(job, incoming)
  if incoming.snapshots then
    Snapshot.note_duplicate(job.key, job.digest ~= incoming.digest)
  end
  if job.digest ~= incoming.digest then
    return { conflict = may_return(job, 'body') and Job.text(job, 'body') or '' }
  end
  -- A message comes again if its admitter died, perhaps before the broker had the copy.
  local needs_copy = incoming.redelivered or incoming.lost
  -- Any other result may be followed by another.
  if incoming.reply and job.status ~= 'succeeded' then
    incoming.reply.duplicate = true
    needs_copy = add_reply(job, incoming.reply) or needs_copy
  end
  if job.ended and not incoming.lost then
    return { replay = replay(job) }
  elseif needs_copy then
    hold(job)
  end
  return 'duplicate'
end

-- Where there is no list of names, every name is allowed.
local function allows(names, wanted)
  for _, name in ipairs(names or { wanted }) do
    if name == wanted then
      return true
    end
  end
  return false
end

-- A batch's limits are those of its first job, until a job comes which that client could not have submitted.
local function sets_limits(incoming)
  local batch = Batch.load(incoming.batch.id)
  local author = batch and batch.author or {}
  return not (batch and allows(author.actions, incoming.action) and allows(author.targets, incoming.target))
end

local function refusal(incoming)
  local target = Target.load(incoming.target)
  if not target.registered and now >= Epoch.marker.paused_until then
    return 'unknown_target', 'target: no worker has registered `' .. target.name .. '`'
  end
  for _, key in ipairs(incoming.after or {}) do
    if not Job.load(key) or not allows(incoming.visible, Job.load(key).target) then
      return 'unknown_dependency', 'after: no job has the key `' .. name_of(key) .. '`; submit that one first'
    end
  end
  local batch = incoming.batch and Batch.load(incoming.batch.id)
  for name in pairs(batch and batch.targets or {}) do
    if not allows(incoming.visible, name) then
      return 'batch_conflict', 'batch.id: the id is taken by a batch on other targets'
    end
  end
  -- A member's success releases the other jobs, and its failure pauses them.
  for action in pairs(batch and batch.actions or {}) do
    if not allows(incoming.permitted, action) then
      return 'forbidden', 'batch.id: to join this batch, a client needs its action `' .. action .. '`'
    end
  end
  local contradiction = incoming.batch and not sets_limits(incoming) and Batch.contradicts(incoming.batch)
  if contradiction then
    return 'batch_conflict', contradiction
  end
  local no_room = Backlog.refusal(incoming)
  if no_room then
    return 'backlog_full', no_room
  end
  if not Memory.has_room_for(size_of(incoming) - unrecorded) then
    return 'backlog_full', args.redis_full
  end
end

local function refuse(incoming)
  local earlier = incoming.redelivered and Refusals.find(incoming.digest)
  if earlier then
    return earlier
  end
  local code, message = refusal(incoming)
  if code then
    local failure = { code = code, message = message }
    Refusals.add(incoming.digest, failure)
    return failure
  end
end

-- Returns whether what the batch has proven so far no longer counts.
local function join_batch(incoming)
  local has_new_limits = sets_limits(incoming)
  local batch = Batch.open(incoming.batch.id, incoming.target)
  if has_new_limits then
    Batch.set_limits(batch, incoming.batch, { actions = incoming.permitted, targets = incoming.visible })
  end
  Batch.note_action(batch, incoming.action)
  local turns_risky = incoming.risky and not batch.risky
  if turns_risky then
    batch.risky = true
    Batch.check_budget(batch)
  end
  return has_new_limits or turns_risky
end

local function record(incoming)
  local job = {
    v = FORMAT, admitted = now, key = incoming.key, digest = incoming.digest, target = incoming.target,
    subject = incoming.subject, size = #incoming.body, reads = incoming.reads, dry_run = incoming.dry_run,
    risky = incoming.risky, bulk = incoming.bulk, windowed = incoming.windowed, not_before = incoming.not_before,
    expires_at = incoming.expires_at, after = incoming.after, batch = incoming.batch and incoming.batch.id,
    replies = incoming.reply and { incoming.reply }, weight = incoming.weight, client = incoming.client,
  }
  unrecorded = unrecorded - size_of(incoming)
  local starts_over = incoming.batch and join_batch(incoming)
  Job.create(job, incoming.head, incoming.body)
  Job.set_traits(job, incoming)
  if incoming.redacted ~= '' then
    Job.set_text(job, 'redacted', incoming.redacted)
  end
  if job.batch then
    Canary.note_spelling(job)
  end
  Lifecycle.begin(job, incoming.client)
  if starts_over then
    Canary.start_over(job)
  end
  return job
end

local function admit(incoming)
  local known = Job.load(incoming.key)
  if known then
    return duplicate(known, incoming)
  end
  if incoming.lost then
    local lost = record(incoming)
    Lifecycle.finish(lost, 'in_doubt', args.state_lost)
    Pin.watch(lost)
    hold(lost)
    return 'lost'
  end
  local failure = incoming.refusal or refuse(incoming)
  if failure then
    return { refused = failure }
  end
  local job = record(incoming)
  if incoming.published then
    Gate.count_age_from(job, incoming.published)
  end
  Outbox.announce(job)
  Snapshot.note_earlier(job, incoming.earlier_snapshots)
  Lifecycle.review(job)
  Pin.watch(job)
  hold(job)
  return 'admitted'
end

return Script.run(function()
  local admissions = {}
  for i, incoming in ipairs(args.jobs) do
    incoming.head, incoming.body, incoming.redacted = given_text(3 * i - 2), given_text(3 * i - 1), given_text(3 * i)
    unrecorded = unrecorded + size_of(incoming)
  end
  for i, incoming in ipairs(args.jobs) do
    admissions[i] = admit(incoming)
  end
  return admissions, copies
end)
