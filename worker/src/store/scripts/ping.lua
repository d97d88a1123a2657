-- Records how the ping of a target that is down went.

return Script.run(function()
  local target = Target.load(args.target)
  if target.down and args.failure then
    Target.mark_down(target, args.failure)
  elseif target.down then
    Target.set(target, 'down', nil)
    Outbox.push({ target = { target = target.name, up = true } })
    Target.wake_workers(target.name)
  end
  return true
end)
