-- Counts a target's unfinished jobs, and says whether another may come.
--
-- Nobody gets the last of the room. A client may hold nine times what is still free, so one alone gets nine tenths,
-- the next nine tenths of the rest, and so on. Distant jobs together may hold as much as is free, which is half.
--
-- client-jobs:<target> and client-bytes:<target> score each client that has unfinished jobs. No client is ''.

local Backlog = {}

local CLIENT_TO_FREE, DISTANT_TO_FREE = 9, 1
local DISTANCE = 24 * 3600000
-- The one caller where no clients are configured. There is nobody to keep room for then.
local LOCAL = 'local'

local counts = {}

local function held_by(set, client)
  counts[set] = counts[set] or {}
  counts[set][client] = counts[set][client] or tonumber(on('ZSCORE', set, client)) or 0
  return counts[set][client]
end

local function add(set, client, amount)
  local count = held_by(set, client) + amount
  counts[set][client] = count
  set_score(set, client, count > 0 and count or nil)
end

function Backlog.count_for_client(job, sign)
  add('client-jobs:' .. job.target, job.client or '', sign)
  add('client-bytes:' .. job.target, job.client or '', sign * job.size)
end

function Backlog.count(job, sign)
  local target = Target.load(job.target)
  for _, field in ipairs({ 'backlog', job.distant and 'distant' }) do
    Target.add(target, field, sign)
    Target.add(target, field .. '_bytes', sign * job.size)
  end
  Backlog.count_for_client(job, sign)
end

function Backlog.clients(target)
  return on('ZRANGE', 'client-jobs:' .. target, 0, -1)
end

-- Whether the job, or one that it comes after, is for more than a day from now.
function Backlog.is_distant(job)
  for _, key in ipairs(job.after or {}) do
    if Job.load(key) and Job.load(key).distant then
      return true
    end
  end
  return job.not_before and job.not_before > now + DISTANCE or nil
end

-- Why there is no room for a new job, if there is none.
function Backlog.refusal(incoming)
  local target, size, client = Target.load(incoming.target), #incoming.body, incoming.client
  local backlog = Target.number(target, 'backlog')
  local free_jobs = target.settings.max_backlog - backlog - 1
  local free_bytes = target.settings.max_backlog_bytes - Target.number(target, 'backlog_bytes') - size
  if free_jobs < 0 or free_bytes < 0 then
    return target.name .. ' already has ' .. backlog .. ' unfinished jobs; submit this one later'
  end

  local function is_over(ratio, jobs, bytes)
    return jobs > 0 and (jobs + 1 > ratio * free_jobs or bytes + size > ratio * free_bytes)
  end
  local distant = Target.number(target, 'distant')
  if Backlog.is_distant(incoming) and is_over(DISTANT_TO_FREE, distant, Target.number(target, 'distant_bytes')) then
    local message = '%s already has %d jobs for more than a day from now, and keeps the rest of its backlog for others'
    return message:format(target.name, distant)
  elseif client and client ~= LOCAL then
    local jobs = held_by('client-jobs:' .. target.name, client)
    if is_over(CLIENT_TO_FREE, jobs, held_by('client-bytes:' .. target.name, client)) then
      local message = 'client `%s` already has %d unfinished jobs on %s, which keeps the rest of its backlog for others'
      return message:format(client, jobs, target.name)
    end
  end
end

return Backlog
