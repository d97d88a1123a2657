-- What a target's jobs wait for, and how many of them another worker could start. The cost does not grow with the
-- backlog.

local Demand = {}

local WAITS = { canary = 'batch', recovery = 'recovering', vm = 'vm_locked' }

-- In the queues of this kind (lib/queue.lua), of both priorities.
local function count(kind, target, from, to)
  return on('ZCOUNT', kind .. ':normal:' .. target.name, from, to)
    + on('ZCOUNT', kind .. ':bulk:' .. target.name, from, to)
end

-- Why no job of the target starts, if none does.
function Demand.obstacle(target)
  if Epoch.marker.unchecked then
    return { reason = 'recovering' }
  elseif now < Epoch.marker.paused_until then
    return { reason = 'recovering', ['until'] = Epoch.marker.paused_until }
  elseif target.down then
    return { reason = 'target_down', detail = target.down }
  elseif target.paused_by then
    return { reason = 'target_paused', detail = target.paused_by }
  elseif Target.throttle_end(target) then
    return { reason = 'throttled', ['until'] = Target.throttle_end(target) }
  end
end

-- Of the jobs that are due, and `more` that are in no queue, those for which there is a slot.
function Demand.with_a_slot(target, more)
  local normal = on('ZCOUNT', 'due:normal:' .. target.name, '-inf', now) + more
  local bulk = on('ZCOUNT', 'due:bulk:' .. target.name, '-inf', now)
  bulk = bulk > 0 and math.min(bulk, math.max(Target.free_bulk_slots(target), 0)) or 0
  return normal + bulk > 0 and math.min(normal + bulk, math.max(Target.free_slots(target), 0)) or 0
end

-- How many more jobs would be running if none had come later than the rate limit lets it: the wake-ups, the starts
-- that were missed since the last, and a share for each that came late.
local function within_the_rate(target)
  local due_since = now
  for _, queue in ipairs({ 'due:normal:', 'due:bulk:' }) do
    due_since = earliest(due_since, tonumber(on('ZRANGE', queue .. target.name, 0, 0, 'WITHSCORES')[2]))
  end
  local unused = now - math.max(Target.number(target, 'next_start'), due_since)
  local missed = unused >= 0 and 1 + math.floor(unused / target.settings.interval) or 0
  local late = math.floor(on('ZCARD', 'running:' .. target.name) * Target.number(target, 'lateness'))
  return count('waiting', target, '-inf', now) + missed + late
end

-- How many of the jobs that have no slot wait for each reason. `no_worker` are those that lack nothing else.
function Demand.waiting(target)
  local waiting, rest = {}, Target.number(target, 'backlog') - on('ZCARD', 'running:' .. target.name)
  local function add(reason, jobs)
    jobs = math.min(jobs, rest)
    if jobs > 0 then
      waiting[reason], rest = (waiting[reason] or 0) + jobs, rest - jobs
    end
  end
  if rest <= 0 then
    return waiting
  end

  local crowded, with_room = Node.count_waiting(target)
  local due, obstacle = count('due', target, '-inf', now) + with_room, Demand.obstacle(target)
  if obstacle then
    add(obstacle.reason, due)
  else
    local with_a_slot = Demand.with_a_slot(target, with_room)
    local allowed = with_a_slot > 0 and target.settings.interval and within_the_rate(target) or with_a_slot
    add('no_worker', math.min(allowed, with_a_slot))
    add(allowed < with_a_slot and 'rate_limit' or 'no_slot', due - math.min(allowed, with_a_slot))
  end
  for wait, jobs in pairs(hash_at('held:' .. target.name)) do
    add(WAITS[wait] or wait, tonumber(jobs))
  end
  add('node_full', crowded - with_room)
  local platform = count('waiting', target, '(' .. now, '+inf')
  add('platform', platform)
  -- Those that wait for their VM fall due later too.
  add('backoff', count('due', target, '(' .. now, '+inf') - platform - (waiting.vm_locked or 0))
  add('job_ahead', rest)
  return waiting
end

return Demand
