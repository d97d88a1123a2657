-- Loads and saves jobs. A job is the hash job:<key>, of which only `state` is parsed here. The other fields are
-- its texts: `timeline` has a line for each moment, and `head`, `body`, `redacted`, `journal`, `outcome` and
-- `summary` are the worker's JSON, which Lua never looks into.

local Job = {}

local TIMELINE_LENGTH = 40
-- The work of checking and saving one job when the script ends.
local SAVING = 3

-- By key. In the last two, a field that the hash lacks, or is to lose, is false.
local loaded_jobs, loaded_texts, unwritten_texts = {}, {}, {}

-- By key, where each job counted when it was loaded; and by tally, how that has changed.
local tallied, tally_changes = {}, {}

local function retally(key, tally)
  local before = tallied[key]
  if before ~= tally then
    if before then
      tally_changes[before] = (tally_changes[before] or 0) - 1
    end
    if tally then
      tally_changes[tally] = (tally_changes[tally] or 0) + 1
    end
    tallied[key] = tally
  end
end

local function write_tallies()
  for tally, change in pairs(tally_changes) do
    local hash, field = tally:match('(.*)\n(.*)')
    if change ~= 0 and on('HINCRBY', hash, field, change) <= 0 then
      on('HDEL', hash, field)
    end
  end
end

function Job.load(key)
  if loaded_jobs[key] == nil then
    local job = cjson.decode(on('HGET', 'job:' .. key, 'state') or 'false')
    if job then
      job.key, loaded_texts[key], tallied[key] = key, {}, State.tally(job)
    end
    loaded_jobs[key] = job
  end
  return loaded_jobs[key] or nil
end

function Job.changed(job)
  if not unwritten_texts[job.key] then
    unwritten_texts[job.key] = {}
    spend(SAVING)
  end
end

function Job.text(job, field)
  local texts = loaded_texts[job.key]
  if texts[field] == nil then
    texts[field] = on('HGET', 'job:' .. job.key, field)
  end
  return texts[field] or nil
end

function Job.length(job, field)
  local text = loaded_texts[job.key][field]
  return text == nil and on('HSTRLEN', 'job:' .. job.key, field) or #(text or '')
end

function Job.set_text(job, field, text)
  Job.changed(job)
  loaded_texts[job.key][field], unwritten_texts[job.key][field] = text or false, text or false
end

function Job.enter(job, state)
  State.enter(job, state)
  Job.changed(job)
end

function Job.create(job, head, body)
  loaded_jobs[job.key], loaded_texts[job.key] = job, { timeline = '' }
  Job.set_text(job, 'head', head)
  Job.set_text(job, 'body', body)
end

-- For a job that can never run again. What is left of its body still shows how another job differs from it.
function Job.drop_secrets(job)
  local redacted = Job.text(job, 'redacted')
  if redacted then
    Job.set_text(job, 'body', redacted)
    Job.set_text(job, 'redacted', nil)
  end
end

-- `traits` is what the worker has made of the job's body.
function Job.set_traits(job, traits)
  for _, trait in ipairs({ 'alias', 'makes', 'snapshots', 'destroys', 'pins' }) do
    job[trait] = traits[trait]
  end
  Job.changed(job)
end

function Job.erase(job)
  on('DEL', 'job:' .. job.key)
  retally(job.key, nil)
  loaded_jobs[job.key], unwritten_texts[job.key] = false, nil
end

-- Saves the jobs that have changed. If one breaks the table of states, returns how.
function Job.flush()
  local violation
  for key, texts in pairs(unwritten_texts) do
    local job, fields = loaded_jobs[key], {}
    for field, text in pairs(texts) do
      if text then
        fields[#fields + 1], fields[#fields + 2] = field, text
      else
        on('HDEL', 'job:' .. key, field)
      end
    end
    violation = violation or State.violation(job)
    retally(key, State.tally(job))
    job.key = nil
    on('HSET', 'job:' .. key, 'state', cjson.encode(job), unpack(fields))
  end
  write_tallies()
  return violation
end

-- A moment is [at, what, detail, by]. A full timeline keeps its first, and its latest.
function Job.note(job, what, detail, by)
  local timeline = Job.text(job, 'timeline')
  if job.moments == TIMELINE_LENGTH then
    timeline = timeline:gsub('\n[^\n]*', '', 1)
  else
    job.moments = (job.moments or 0) + 1
  end
  Job.set_text(job, 'timeline', timeline .. cjson.encode({ now, what, detail, by }) .. '\n')
end

-- Sets hold tickets rather than keys, so that equal scores sort in order of arrival.
local tickets_by_seq = {}

function Job.ticket(job)
  tickets_by_seq[job.seq] = tickets_by_seq[job.seq] or string.format('%014d', job.seq) .. job.key
  return tickets_by_seq[job.seq]
end

function Job.of(ticket)
  return Job.load(ticket:sub(15))
end

return Job
