-- Says of each held copy whether it is still needed. The texts are fresh copies to take the place of those that are.

local fresh, confirmed = {}, nil

local function renew(copy, latest)
  table.insert(fresh, Copy.encode(latest, copy.serial))
  return 'renewed'
end

-- Of several copies of one thing, only the last to be made goes on, once it has been seen to be in the broker.
local function is_superseded(copy, audited)
  return copy.serial < (tonumber(audited) or 0)
end

local verdicts = {}

function verdicts.job(copy)
  local job = Job.load(copy.name)
  if not job or job.digest ~= copy.facts.digest then
    -- Workers may all have been away for longer than the retention, and the record retired in good order.
    return copy.facts.admitted <= Epoch.marker.retired and 'done' or 'lost'
  elseif job.state == 'ended' and job.result <= confirmed or is_superseded(copy, job.audited) then
    return 'done'
  elseif job.audited ~= copy.serial then
    job.audited = copy.serial
    Job.changed(job)
  end
  return renew(copy, Copy.of_job(job))
end

function verdicts.target(copy)
  local target = Target.load(copy.name)
  if not Target.is_held(target) or is_superseded(copy, target.audited) then
    return 'done'
  end
  Target.set(target, 'audited', copy.serial)
  return renew(copy, Copy.of_target(target))
end

-- The copies of its jobs have all been renewed since this one was made, and say the same.
function verdicts.batch()
  return 'done'
end

return Script.run(function()
  local answers = {}
  confirmed = Outbox.confirmed()
  for i, copy in ipairs(args.copies) do
    answers[i] = verdicts[copy.kind](copy)
  end
  return answers, fresh
end)
