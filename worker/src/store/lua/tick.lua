-- What the passing of time does: timers fire, windows open, and old records are retired.
-- args: retention

local MOST = 400

-- `retained` lists each result that has gone out: when, its number, and its job. That may have a later one.
local function retire()
  for _ = 1, MOST do
    local out, result, key = (on('LINDEX', 'retained', 0) or ''):match('(%d+) (%d+) (.+)')
    if not out or tonumber(out) > now - args.retention then
      return false
    end
    on('LTRIM', 'retained', 1, -1)
    local job = Job.load(key)
    if job and job.ended and job.result == tonumber(result) and job.status ~= 'in_doubt' then
      epoch.retired = math.max(epoch.retired, job.ended)
      Job.delete(job)
    end
  end
  return true
end

return Script.run(function()
  for _, ticket in ipairs(on('ZRANGEBYSCORE', 'timers', '-inf', now, 'LIMIT', 0, MOST)) do
    Gate.review_later(ticket)
  end
  for _, name in ipairs(on('SMEMBERS', 'targets')) do
    if on('EXISTS', 'window-queue:' .. name) == 1 and Target.window(Target.load(name)) then
      Gate.call_next('window-queue:' .. name)
    end
  end
  Gate.review_all()
  local retired, more = epoch.retired, retire()
  if epoch.retired ~= retired then
    save_epoch()
  end
  Outbox.filled = Outbox.filled or on('EXISTS', 'outbox') == 1 and 'urgent' or nil
  return { epoch = epoch.id, next = more and now or tonumber(on('ZRANGE', 'timers', 0, 0, 'WITHSCORES')[2]) }
end)
