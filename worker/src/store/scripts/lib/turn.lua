-- Keeps the order among jobs that spell one VM differently, and so stand in different lines.
--
-- Places in all lines come from one sequence. A job learns its VM's other spellings when it reads it, and then
-- goes behind any job with an earlier place in their lines. It waits there with no slot, as the head of its own
-- line. Since a job only ever waits for an earlier place, or for a doubt, none can wait in a ring.

local Turn = {}

-- Only in case that a waiting job is never woken.
Turn.LONGEST_WAIT = 3600000

-- Every known way to spell the job's VM, its own first.
function Turn.spellings(job)
  local spellings, is_listed, found = {}, {}, job.found or {}
  for _, spelling in ipairs({ job.subject, job.alias or false, found.name or false, found.uid or false, found.id }) do
    if spelling and not is_listed[spelling] then
      spellings[#spellings + 1], is_listed[spelling] = spelling, true
    end
  end
  return spellings
end

local function doubt_among(job, spellings)
  for _, spelling in ipairs(spellings) do
    local key = Line.doubt({ target = job.target, subject = spelling })
    if key and (job.reads or spelling ~= job.subject) then
      return Job.load(key), spelling
    end
  end
end

-- A job of another line that goes before this one, and under which spelling of the VM it was found.
function Turn.ahead(job)
  local spellings = Turn.spellings(job)
  local doubt, held = doubt_among(job, spellings)
  if doubt then
    -- A read passes a doubt, and so whatever that holds up.
    return not job.reads and doubt or nil, held
  end
  local sets, keys, owner = {}, {}, owner_of(job.key)
  local function look_in(kind, name, spelling)
    table.insert(sets, { name = kind .. job.target .. ':' .. name, spelling = spelling })
    table.insert(keys, prefix .. sets[#sets].name)
  end
  for _, spelling in ipairs(spellings) do
    look_in('aliased:', spelling, spelling)
    if owner then
      look_in('aliased:', scoped(owner, spelling), spelling)
    end
    if spelling ~= job.subject then
      look_in('line:', spelling, spelling)
    end
  end
  for _, set in ipairs(redis.call('EXISTS', unpack(keys)) > 0 and sets or {}) do
    local ticket = on('ZRANGEBYSCORE', set.name, '-inf', '(' .. job.place, 'LIMIT', 0, 1)[1]
    if ticket then
      return Job.of(ticket), set.spelling
    end
  end
end

-- Or a customer's reboot by id would wait on the turn of a bulk job by name.
local function lend_priority(job, ahead, change)
  if not job.bulk and job.subject ~= ahead.subject then
    Line.count_urgent(ahead, change)
    Line.advance(ahead)
  end
end

-- Has the job wait for one that is ahead, if there is one.
function Turn.wait(job)
  local ahead = not job.written and Turn.ahead(job)
  if not ahead then
    return false
  end
  job.behind, ahead.has_followers = ahead.key, true
  Job.changed(job)
  Job.changed(ahead)
  on('SADD', 'followers:' .. ahead.key, Job.ticket(job))
  lend_priority(job, ahead, 1)
  return true
end

function Turn.stop_waiting(job)
  local ahead = job.behind and Job.load(job.behind)
  if not ahead then
    return
  end
  job.behind = nil
  Job.changed(job)
  on('SREM', 'followers:' .. ahead.key, Job.ticket(job))
  lend_priority(job, ahead, -1)
end

local function wait_anew(job)
  Turn.stop_waiting(job)
  if not Turn.wait(job) then
    Line.make_due(job, now)
  end
end

-- For a job that has left its line or been resolved. Those behind it wait for the next one ahead, or are due.
function Turn.pass_on(job)
  if not job.has_followers then
    return
  end
  job.has_followers = nil
  for _, ticket in ipairs(Review.few_of('followers:' .. job.key)) do
    local follower = Job.of(ticket)
    wait_anew(follower)
    if follower.destroys then
      Review.later(ticket)
    end
  end
end

-- Does the same for one of so many followers that they were left to their reviews.
function Turn.recheck(job)
  local ahead = job.behind and Job.load(job.behind)
  if ahead and (not ahead.has_followers or Turn.ahead(job) ~= ahead) then
    wait_anew(job)
  end
end

return Turn
