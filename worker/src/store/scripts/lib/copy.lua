-- Copies are what the broker keeps of Redis's data, and what recover.lua restores it from. Their JSON is a stored
-- format. Each is complete in itself, and its mark says when it was made, so the latest is all that counts.

local Copy = {}

local BATCH_FACTS = {
  'max_parallel', 'max_failures', 'canary', 'one_per_label',
  'author', 'actions', 'risky', 'spelling', 'mixed', 'paused', 'cancelled_by',
}

local function facts_of_batch(batch)
  local facts = { unforgiven = batch.failed - batch.forgiven }
  for _, field in ipairs(BATCH_FACTS) do
    facts[field] = batch[field]
  end
  return facts
end

function Copy.apply_to_batch(facts, batch)
  for _, field in ipairs(BATCH_FACTS) do
    batch[field] = facts[field]
  end
  batch.forgiven = math.max(batch.failed - facts.unforgiven, 0)
  Batch.changed(batch)
end

function Copy.of_batch(batch)
  return { v = FORMAT, kind = 'batch', name = batch.id, facts = facts_of_batch(batch) }
end

function Copy.of_target(target)
  local facts = { paused_by = target.paused_by, cordons = target.cordons }
  return { v = FORMAT, kind = 'target', name = target.name, facts = facts }
end

-- The copy of a job that has ended stays in the broker for long, so it has no secrets, and no journal.
function Copy.of_job(job)
  local texts = { head = Job.text(job, 'head'), outcome = Job.text(job, 'outcome') }
  texts.summary = texts.outcome and Job.text(job, 'summary')
  local body, redacted = Job.text(job, 'body'), Job.text(job, 'redacted')
  if job.state == 'ended' then
    texts.body = redacted or body
  else
    texts.body, texts.redacted, texts.journal = body, redacted, Job.text(job, 'journal')
  end
  return {
    v = FORMAT, kind = 'job', name = job.key, facts = job, texts = texts,
    stripped = job.state == 'ended' and (redacted or job.trimmed) and true or nil,
    batch = job.batch and facts_of_batch(Batch.load(job.batch)),
  }
end

-- A read does no harm if it runs again, and those of a poller would push all other results out of the ledger. But
-- the jobs that come after one must learn how it ended.
function Copy.of_result(job, has_dependants)
  return (has_dependants or not job.reads) and Copy.of_job(job) or nil
end

-- For a copy that the caller publishes, and that so does not follow the job's result through the outbox. One that
-- takes the place of another keeps its `serial`.
function Copy.encode(copy, serial)
  copy.serial = serial or next_in_sequence()
  copy.mark = Epoch.mark()
  copy.unsent = copy.facts.result and copy.facts.result > Outbox.confirmed() or nil
  return cjson.encode(copy)
end

return Copy
