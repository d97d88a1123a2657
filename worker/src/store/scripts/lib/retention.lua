-- Bounds what the large records of ended jobs take together.
--
-- A key must be remembered for all of `retention`, but its body, its journal and the details of its result need not
-- be. `large` lists the records that have much of those, in the order in which they are given up: first the jobs
-- that succeeded, since only the others can be retried, and the oldest first. `large-bytes` is their sum.

local Retention = {}

local LARGE = 32768
local SHARE_OF_MEMORY = 0.1
local LIMIT_IF_UNKNOWN = 2 ^ 30
local AFTER_THE_SUCCEEDED = 1e13

local function total()
  return tonumber(on('GET', 'large-bytes')) or 0
end

local function count(bytes)
  local sum = total() + bytes
  if sum > 0 then
    on('SET', 'large-bytes', sum)
  else
    on('DEL', 'large-bytes')
  end
end

-- For a job that has just got its result. One in doubt keeps all that it has.
function Retention.note(job)
  local bytes = 0
  for _, field in ipairs(job.state == 'ended' and { 'body', 'redacted', 'journal', 'outcome' } or {}) do
    bytes = bytes + Job.length(job, field)
  end
  if bytes > LARGE then
    job.kept = bytes
    set_score('large', job.key, job.result + (job.status == 'succeeded' and 0 or AFTER_THE_SUCCEEDED))
    count(bytes)
  end
end

-- For a job that runs again, or is retired.
function Retention.forget(job)
  if job.kept then
    set_score('large', job.key, nil)
    count(-job.kept)
    job.kept = nil
  end
end

local function trim(job)
  Retention.forget(job)
  job.trimmed = true
  local summary = Job.text(job, 'summary')
  if summary then
    Job.set_text(job, 'outcome', summary)
  end
  for _, field in ipairs({ 'body', 'redacted', 'journal', 'summary' }) do
    Job.set_text(job, field, nil)
  end
end

-- Trims up to `most` records, and returns whether they still take too much.
function Retention.trim(most)
  for _ = 1, most do
    local key = first('large')
    local limit = key and Memory.usage().limit
    if not key or total() <= (limit > 0 and limit or LIMIT_IF_UNKNOWN) * SHARE_OF_MEMORY then
      return false
    end
    set_score('large', key, nil)
    local job = Job.load(key)
    if job and job.kept then
      trim(job)
    end
  end
  return true
end

return Retention
