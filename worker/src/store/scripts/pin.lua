-- Sends a worker to see which VMs waiting jobs are meant for, and takes what it saw of the last ones.
-- One worker at a time looks on each target, so that adding workers adds no load.

local SOONEST_AGAIN, LATEST_AGAIN = 1000, 3600000

local function take(sighting)
  local job = Job.load(sighting.key)
  if not job or Pin.arrival(job) ~= sighting.arrival or not Pin.is_open(job) then
    return
  elseif sighting.answered then
    Pin.settle(job, sighting.uid)
  else
    Pin.look_at(job, now + math.min(math.max(math.floor((now - job.admitted) / 4), SOONEST_AGAIN), LATEST_AGAIN))
  end
end

local function next_looks(target)
  local looks, has_time = {}, budget(1000)
  for _, key in ipairs(Pin.due(target.name, args.most)) do
    local job = Job.load(key)
    -- One that is running is about to see for itself.
    if job.state == 'claimed' or job.v > FORMAT then
      Pin.look_at(job, now + SOONEST_AGAIN)
    elseif job.trimmed then
      Pin.look_at(job, nil)
    elseif has_time() then
      table.insert(looks, { key = key, arrival = Pin.arrival(job), body = Job.text(job, 'body') })
    end
  end
  return unless_empty(looks)
end

return Script.run(function()
  local target = Target.load(args.target)
  for _, sighting in ipairs(args.sightings) do
    take(sighting)
    Target.throttle(target, sighting.throttle)
  end
  if target.looker ~= args.worker and now < Target.number(target, 'looking_until') then
    return {}
  end
  local may_read = not target.down and not target['out:' .. args.worker]
    and now >= Target.number(target, 'throttled_until')
  local looks = may_read and args.most > 0 and next_looks(target) or nil
  if looks or target.looker then
    Target.set(target, 'looker', looks and args.worker)
    Target.set(target, 'looking_until', looks and now + args.turn)
  end
  return { looks = looks }
end)
