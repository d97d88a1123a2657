-- Keeps a job that waited from harming a later VM of the same name or id.
--
-- A job that `pins` is `meant` for one uid, or for none. That is whatever is first seen under its spelling: by
-- the job itself if it starts soon, or else by a worker that pin.lua sends to look. After that it changes only
-- when a job that was submitted earlier brings a VM to that spelling.
--
-- unpinned:<target> has the jobs that have yet to be looked for, by when that is due. guarded:<target>:<vm> has
-- those that pin or destroy. Both keep a job for as long as it could still run or be retried.

local Pin = {}

local NO_VM = ''
-- A job that starts within this time costs no look.
local GRACE = 500

local function guarded(target, spelling)
  return 'guarded:' .. target .. ':' .. spelling
end

-- The job's order of submission, which a retry does not change.
function Pin.arrival(job)
  return job.first_seq or job.seq
end

function Pin.guarded_jobs(target, spelling)
  local jobs = {}
  for i, key in ipairs(on('SMEMBERS', guarded(target, spelling))) do
    jobs[i] = Job.load(key)
  end
  return jobs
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
  if job.pins or job.destroys then
    on('SADD', guarded(job.target, job.subject), job.key)
  end
  if job.pins and job.state == 'in_line' and not Target.load(job.target).paused_by then
    Pin.look_at(job, now + GRACE)
  elseif job.pins then
    Pin.look_at(job, now)
    Pin.call_for_looks(job.target)
  end
end

-- For a job that will not run again.
function Pin.forget(job)
  job.found = nil
  if job.pins or job.destroys then
    on('SREM', guarded(job.target, job.subject), job.key)
  end
  if job.pins and not job.meant then
    Pin.look_at(job, nil)
  end
end

local function set(job, uid)
  if not job.meant then
    Pin.look_at(job, nil)
  end
  job.meant = uid or NO_VM
  Job.changed(job)
end

-- Takes note of what was seen under the job's spelling, unless something was before.
function Pin.settle(job, uid)
  if Pin.is_open(job) then
    set(job, uid)
  end
end

-- Where there is no VM, there is nothing to harm.
function Pin.excludes(job, vm)
  return job.pins and vm.uid and vm.uid ~= job.meant
end

-- The spellings that a job which has written has brought `vm` to: all if it made it, or else its new name.
local function new_spellings(job, vm)
  if not job.found or job.found.uid ~= vm.uid then
    return { vm.id, vm.uid, vm.name }
  end
  return { vm.name ~= job.found.name and vm.name or nil }
end

-- Jobs that were submitted since `maker` are meant for the VM that it leaves. Earlier ones are not, however late
-- they were looked for.
function Pin.note_result(maker, vm)
  for _, spelling in ipairs(new_spellings(maker, vm)) do
    for _, job in ipairs(Pin.guarded_jobs(maker.target, spelling)) do
      if job.pins and Pin.arrival(job) >= Pin.arrival(maker) then
        set(job, vm.uid)
      elseif job.pins and (not job.meant or job.meant == vm.uid) then
        set(job, nil)
      end
    end
  end
end

return Pin
