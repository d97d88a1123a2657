-- Records how the probe of a target that is down went.
-- args: target, reason (absent if it answered)

return Script.run(function()
  local target = Target.load(args.target)
  if target.down and args.reason then
    Target.mark_down(target, args.reason)
  elseif target.down then
    Target.set(target, 'down', nil)
    Outbox.push({ target = { target = target.name, up = true } })
    Target.stir(target.name)
  end
  return true
end)
