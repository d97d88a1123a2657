-- A target is the hash target:<name>: the settings that workers registered, and what they share.

local Target = {}

-- Lets a rate above one job a millisecond be reached by a worker that wakes a little late.
local RATE_SLACK = 10
local MOST_LATENESS = 10

local loaded_targets, counted_targets, targets_to_wake = {}, {}, {}

function Target.load(name)
  if not loaded_targets[name] then
    local target = hash_at('target:' .. name)
    target.name, target.registered = name, target.settings ~= nil
    -- After Redis has lost its data, jobs may arrive before their target's workers are back.
    target.settings = target.settings and cjson.decode(target.settings) or Epoch.marker.defaults
    loaded_targets[name] = target
  end
  return loaded_targets[name]
end

function Target.set(target, field, value)
  target[field] = value
  if value == nil then
    on('HDEL', 'target:' .. target.name, field)
  else
    on('HSET', 'target:' .. target.name, field, value)
  end
end

function Target.number(target, field)
  return tonumber(target[field]) or 0
end

function Target.add(target, field, amount)
  target[field] = Target.number(target, field) + amount
  counted_targets[target] = counted_targets[target] or {}
  counted_targets[target][field] = true
end

-- Whether an operator has paused it or cordoned a node, of which the broker then keeps a copy.
function Target.is_held(target)
  return target.paused_by or target.cordons
end

function Target.free_slots(target)
  return target.settings.max_concurrent - on('ZCARD', 'running:' .. target.name)
end

function Target.free_bulk_slots(target)
  return target.settings.max_concurrent - target.settings.reserved_slots - on('SCARD', 'running-bulk:' .. target.name)
end

function Target.has_free_bulk_slot(target)
  return Target.free_bulk_slots(target) > 0
end

function Target.is_rate_limited(target)
  return target.settings.interval ~= nil and Target.number(target, 'next_start') > now
end

-- Takes one start from the rate limit, for a job that has been due since `due`.
--
-- `lateness` is by how many intervals the latest starts came later than they might have, on average. One that follows a
-- start on time counts for little, since it may have waited for a slot or a pause, and not for a worker.
function Target.count_start(target, due)
  local interval, allowed = target.settings.interval, Target.number(target, 'next_start')
  if interval then
    local late = math.min(math.max(now - RATE_SLACK - math.max(allowed, due), 0) / interval, MOST_LATENESS)
    local counted = math.min(late, 4 * Target.number(target, 'last_late'))
    Target.set(target, 'lateness', (15 * Target.number(target, 'lateness') + counted) / 16)
    Target.set(target, 'last_late', late)
    Target.set(target, 'next_start', math.max(allowed, now - RATE_SLACK) + interval)
  end
end

-- Leaves the platform alone for `length`, if it has asked for that.
function Target.throttle(target, length)
  if length then
    Target.set(target, 'throttled_until', math.max(Target.number(target, 'throttled_until'), now + length))
  end
end

-- When the throttle ends, if there is one.
function Target.throttle_end(target)
  local time = Target.number(target, 'throttled_until')
  return now < time and time or nil
end

-- Whether a maintenance window is open, and if not, when the next one opens. Workers work out the
-- coming windows, since Redis knows no time zones.
function Target.window(target)
  if not target.windows then
    return true
  end
  target.coming = target.coming or cjson.decode(target.windows)
  for _, window in ipairs(target.coming) do
    if now < window[2] then
      return now >= window[1], window[1]
    end
  end
  return false
end

-- Tells the target's workers that something may have become claimable.
function Target.wake_workers(name)
  targets_to_wake[name] = 'always'
end

-- Likewise, if the script ends with a free slot and a job that wants one.
function Target.wake_workers_if_free(name)
  targets_to_wake[name] = targets_to_wake[name] or 'if_free'
end

local function could_start_a_job(name)
  return Target.free_slots(Target.load(name)) > 0
    and on('EXISTS', 'due:normal:' .. name, prefix .. 'due:bulk:' .. name, prefix .. 'crowded:' .. name) > 0
end

function Target.flush()
  for target, fields in pairs(counted_targets) do
    for field in pairs(fields) do
      Target.set(target, field, target[field])
    end
  end
  for name, when in pairs(targets_to_wake) do
    if when == 'always' or could_start_a_job(name) then
      redis.call('PUBLISH', Epoch.wake_channel(FORMAT), name)
    end
  end
end

-- The workers that cannot use the target, and why.
function Target.workers_out(target)
  local found = {}
  for field, reason in pairs(target) do
    if field:sub(1, 4) == 'out:' then
      table.insert(found, { worker = field:sub(5), reason = reason })
    end
  end
  table.sort(found, function(a, b) return a.worker < b.worker end)
  return found
end

function Target.is_listed(target)
  for _, name in ipairs(on('SMEMBERS', 'targets')) do
    if name == target.name then
      return true
    end
  end
  return false
end

-- The workers that have it in their configuration.
function Target.workers(target)
  local found = {}
  for worker in pairs(hash_at('reach:' .. target.name)) do
    table.insert(found, worker)
  end
  for _, out in ipairs(Target.workers_out(target)) do
    table.insert(found, out.worker)
  end
  return found
end

return Target
