-- Lets a worker read one VM for a request, or takes note that it has. Such reads need no slot, since long tasks may
-- have them all. They have as many places of their own, and half of the rate limit at most.

local function take(target)
  local glances, interval = 'glances:' .. target.name, target.settings.interval
  for _, lapsed in ipairs(on('ZRANGEBYSCORE', glances, '-inf', now)) do
    on('ZREM', glances, lapsed)
  end
  if Target.throttle_end(target) or on('ZCARD', glances) >= target.settings.max_concurrent
    or interval and now < Target.number(target, 'next_glance') then
    return false
  end
  on('ZADD', glances, now + args.length, args.token)
  if interval then
    Target.set(target, 'next_glance', now + 2 * interval)
    Target.set(target, 'next_start', math.max(Target.number(target, 'next_start'), now) + interval)
  end
  return true
end

return Script.run(function()
  local target = Target.load(args.target)
  if args.length then
    return take(target)
  end
  Target.throttle(target, args.throttle)
  return on('ZREM', 'glances:' .. target.name, args.token) == 1
end)
