-- A snapshot that does not succeed stops the jobs behind it that destroy.
--
-- Such a snapshot is noted in unsaved:<target>:<vm>, scored by the number of its result, until it is retired. A job
-- looks there under every spelling that it knows, so one that spells the VM otherwise finds out when it has read it.
-- Results, places and `seq` come from one sequence, so they tell what came first. A retry arrives after the
-- failure, and is not stopped by it.
--
-- An owner can name any VM. So a snapshot of theirs that never found it is noted under that owner, and stops no other.

local Snapshot = {}

-- How long it is remembered that a snapshot was rejected because another job has its key.
local CONFLICT_MEMORY = 600000
-- A job is stopped all the same once this many snapshots of its VM have failed since it came.
local MOST_FAILURES = 200

local function unsaved(target, spelling)
  return 'unsaved:' .. target .. ':' .. spelling
end

local function destroyers(job)
  return 'destroyers:' .. job.target .. ':' .. job.subject
end

local function also_scoped(job, spellings)
  local owner, all = owner_of(job.key), {}
  for _, spelling in ipairs(spellings) do
    all[#all + 1] = spelling
    all[#all + 1] = owner and scoped(owner, spelling)
  end
  return all
end

-- For a job that begins a run.
function Snapshot.watch(job)
  if job.destroys then
    set_score(destroyers(job), Job.ticket(job), job.seq)
  end
end

-- For a job that has just got its result. `place` is the one that it had in its line, if any.
function Snapshot.note_result(job, place)
  if job.destroys and job.state == 'ended' then
    set_score(destroyers(job), Job.ticket(job), nil)
  end
  if not job.snapshots or job.state ~= 'ended' or job.status == 'succeeded' then
    return
  end
  local failure = cjson.encode({ key = job.key, status = job.status, seq = job.seq, place = place })
  local spelling = job.found and job.subject or scoped(owner_of(job.key), job.subject)
  on('ZADD', unsaved(job.target, spelling), job.result, failure)
  -- One that was submitted earlier, and joined the line behind it, finds out when its turn comes.
  Review.all_from(destroyers(job), job.seq)
end

-- Also drops the failures of its earlier runs, and any others that are older still.
function Snapshot.retire(job)
  for _, spelling in ipairs(job.snapshots and also_scoped(job, { job.subject }) or {}) do
    local set = unsaved(job.target, spelling)
    for _, failure in ipairs(on('ZREVRANGEBYSCORE', set, job.result, '-inf', 'LIMIT', 0, MOST_FAILURES)) do
      set_score(set, failure, nil)
    end
  end
end

-- For a snapshot that came under a known key. The record there is not its own if `conflicts`.
function Snapshot.note_duplicate(key, conflicts)
  if conflicts then
    on('SET', 'conflicted:' .. key, 1, 'PX', CONFLICT_MEMORY)
  else
    on('DEL', 'conflicted:' .. key)
  end
end

-- Notes which of the snapshots that were sent before a new job have already come to nothing.
function Snapshot.note_earlier(job, snapshots)
  for _, earlier in ipairs(job.destroys and snapshots or {}) do
    local known = Job.load(earlier.key)
    local was_admitted = known and known.target == job.target and on('EXISTS', 'conflicted:' .. earlier.key) == 0
    if not was_admitted or known.state == 'ended' and known.status ~= 'succeeded' then
      job.unsaved = job.unsaved or {}
      job.unsaved[earlier.vm] = { key = earlier.key, status = was_admitted and known.status or 'rejected' }
    end
  end
end

-- A job in line was behind the earlier places, and one at a gate behind all that were submitted before it.
local function was_behind(job, snapshot, result)
  if job.place and job.place < result then
    return snapshot.place and snapshot.place < job.place
  end
  return snapshot.seq < job.seq
end

-- The key and status of a snapshot that stops this job.
function Snapshot.missed_by(job)
  for _, spelling in ipairs(job.destroys and also_scoped(job, Turn.spellings(job)) or {}) do
    if job.unsaved and job.unsaved[spelling] then
      return job.unsaved[spelling]
    end
    local set = unsaved(job.target, spelling)
    local rows = on('ZRANGEBYSCORE', set, job.seq, '+inf', 'WITHSCORES', 'LIMIT', 0, MOST_FAILURES)
    spend(#rows / 4)
    for i = 1, #rows, 2 do
      local snapshot = cjson.decode(rows[i])
      if was_behind(job, snapshot, tonumber(rows[i + 1])) or i > 2 * (MOST_FAILURES - 1) then
        return snapshot
      end
    end
  end
end

return Snapshot
