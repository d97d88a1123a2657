-- What the passing of time does: timers fire, windows open, and old records are retired.
-- args: retention

local MOST = 400

local function retire()
  local keys = on('ZRANGEBYSCORE', 'retained', '-inf', now - args.retention, 'LIMIT', 0, MOST)
  for _, key in ipairs(keys) do
    local job = Job.load(key)
    on('ZREM', 'retained', key)
    if job then
      epoch.retired = math.max(epoch.retired, job.ended)
      Job.delete(job)
    end
  end
  if keys[1] then
    save_epoch()
  end
  return #keys == MOST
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
  local more = retire()
  Outbox.filled = on('EXISTS', 'outbox') == 1
  return { epoch = epoch.id, next = more and now or tonumber(on('ZRANGE', 'timers', 0, 0, 'WITHSCORES')[2]) }
end)
