-- Spreads jobs over the workers of a target, so that one's death stalls only its part of them.
--
-- A worker's part of all that is running or could start goes by its `max_jobs`. One that has its part, and some more,
-- leaves the rest to those that have not. It marks them in the target, as `awaited:<worker>`, and each clears its
-- mark when it claims. One that does not come in time has no part until it does, so a dead worker delays jobs once.

local Spread = {}

-- The parts add up to more than there is, so that workers seldom have to leave a job.
local HEADROOM, SLACK = 1.2, 2
local PATIENCE = 1000

local function mark_of(target, worker)
  return tonumber(target['awaited:' .. worker])
end

function Spread.stop_awaiting(target, worker)
  if mark_of(target, worker) then
    Target.set(target, 'awaited:' .. worker, nil)
  end
end

-- The workers that count, by id.
local function workers_of(target, claimant)
  local workers, reaches = {}, hash_at('reach:' .. target.name)
  if next(reaches, (next(reaches))) then
    local capacities, loads = hash_at('capacities'), hash_at('loads')
    for id, reach in pairs(reaches) do
      local is_overdue = id ~= claimant and now - (mark_of(target, id) or now) >= PATIENCE
      if reach == 'serving' and capacities[id] and not is_overdue then
        workers[id] = { capacity = tonumber(capacities[id]), load = tonumber(loads[id]) or 0 }
      end
    end
  end
  return workers
end

-- How many jobs the claimant may take in this script, and the workers to which it leaves any more.
function Spread.part_of(target, claimant)
  local workers, others = workers_of(target, claimant), {}
  if not workers[claimant] then
    return math.huge, others
  end
  local jobs, capacity = target.settings.interval and 1 or Demand.with_a_slot(target, 0), 0
  for _, worker in pairs(workers) do
    jobs, capacity = jobs + worker.load, capacity + worker.capacity
  end
  local function room(worker)
    return math.min(math.floor(HEADROOM * jobs * worker.capacity / capacity) + SLACK, worker.capacity) - worker.load
  end
  for id, worker in pairs(workers) do
    others[#others + 1] = id ~= claimant and room(worker) > 0 and id or nil
  end
  return others[1] and room(workers[claimant]) or math.huge, others
end

-- Returns when the first of them is overdue.
function Spread.leave_to(target, workers)
  local since = now
  for _, worker in ipairs(workers) do
    if not mark_of(target, worker) then
      Target.set(target, 'awaited:' .. worker, now)
      Target.wake_workers(target.name)
    end
    since = math.min(since, mark_of(target, worker))
  end
  return since + PATIENCE
end

return Spread
