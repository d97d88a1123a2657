-- Keeps a job that waited from harming a later VM of the same name or id.
--
-- A job that `pins` is `meant` for one uid, or for none. That is whatever is first seen under its spelling: by
-- the job itself if it starts soon, or else by a worker that pin.lua sends to look. It may have another VM only
-- if a job that was submitted earlier has brought that to this spelling.
--
-- unpinned:<target> has the jobs that have yet to be looked for, by when that is due. pinned:<target>:<vm> has all
-- that pin. Both keep a job for as long as it could still run or be retried. While there are any, made:<target>:<vm>
-- tells of the last VM that a job brought there, so that this costs the same however many wait.

local Pin = {}

local NO_VM = ''
-- A job that starts within this time costs no look.
local GRACE = 500

local function pinned(target, spelling)
  return 'pinned:' .. target .. ':' .. spelling
end

local function made(target, spelling)
  return 'made:' .. target .. ':' .. spelling
end

-- The job's order of submission, which a retry does not change.
function Pin.arrival(job)
  return job.first_seq or job.seq
end

function Pin.is_open(job)
  return job.pins and not job.meant and job.status ~= 'succeeded'
end

function Pin.look_at(job, time)
  set_score('unpinned:' .. job.target, job.key, time)
end

-- Has this script's worker start looking, if it serves the target.
function Pin.call_for_looks(target)
  Pin.wanted = Pin.wanted or {}
  Pin.wanted[target] = true
end

function Pin.due(target, most)
  return on('ZRANGEBYSCORE', 'unpinned:' .. target, '-inf', now, 'LIMIT', 0, most)
end

-- For a new job, once it has been reviewed.
function Pin.watch(job)
  if not job.pins then
    return
  end
  on('SADD', pinned(job.target, job.subject), job.key)
  if job.state == 'in_line' and not Target.load(job.target).paused_by then
    Pin.look_at(job, now + GRACE)
  else
    Pin.look_at(job, now)
    Pin.call_for_looks(job.target)
  end
end

-- For a job that will not run again.
function Pin.forget(job)
  job.found = nil
  local others = pinned(job.target, job.subject)
  if job.pins and on('SREM', others, job.key) == 1 and on('EXISTS', others) == 0 then
    on('DEL', made(job.target, job.subject))
  end
  if job.pins and not job.meant then
    Pin.look_at(job, nil)
  end
end

-- Takes note of what was seen under the job's spelling, unless something was before.
function Pin.settle(job, uid)
  if Pin.is_open(job) then
    job.meant = uid or NO_VM
    Job.changed(job)
    Pin.look_at(job, nil)
  end
end

-- Where there is no VM, there is nothing to harm.
function Pin.excludes(job, vm)
  if not job.pins or not vm.uid then
    return false
  end
  local last = cjson.decode(on('GET', made(job.target, job.subject)) or 'false')
  if not last or last.uid ~= vm.uid then
    return vm.uid ~= job.meant
  end
  -- An id that the platform chose is no reason to leave the VM that had it before.
  return last.arrival > Pin.arrival(job) or not (last.asked or job.meant == NO_VM or job.meant == vm.uid)
end

-- The spellings that a job which has written has brought `vm` to: all if it made it, or else its new name.
local function new_spellings(job, vm)
  if not job.found then
    return job.makes and { vm.id, vm.uid, vm.name } or {}
  elseif job.found.uid ~= vm.uid then
    return { vm.id, vm.uid, vm.name }
  end
  return { vm.name ~= job.found.name and vm.name or nil }
end

-- Jobs that were submitted since `maker` may have the VM that it leaves. Earlier ones may not, however late they
-- were looked for.
function Pin.note_made(maker)
  for _, spelling in ipairs(maker.made and maker.made.spellings or {}) do
    if on('EXISTS', pinned(maker.target, spelling)) == 1 then
      local asked = spelling == maker.subject or spelling == maker.alias
      local last = { uid = maker.made.uid, arrival = Pin.arrival(maker), asked = asked }
      on('SET', made(maker.target, spelling), cjson.encode(last))
    end
  end
end

function Pin.note_result(maker, vm)
  local spellings = unless_empty(new_spellings(maker, vm))
  maker.made = spellings and { uid = vm.uid, spellings = spellings }
  Pin.note_made(maker)
end

return Pin
