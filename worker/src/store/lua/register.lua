-- Writes the epoch marker if there is none, and registers a worker's targets.
-- args: new_epoch, lost (Redis has been set up before), pause, defaults, overwrite, targets, seal_key

local function operation()
  local paused = not epoch and args.lost
  if not epoch then
    -- Workers that Redis has forgotten may still hold leases, and their requests may still land.
    epoch = { v = 1, id = args.new_epoch, defaults = args.defaults, retired = 0,
      paused_until = paused and now + args.pause or 0, suspect = paused or nil }
    save_epoch()
  end
  for _, wanted in ipairs(args.targets) do
    if args.overwrite or on('HEXISTS', 'target:' .. wanted.name, 'settings') == 0 then
      on('HSET', 'target:' .. wanted.name, 'settings', cjson.encode(wanted.settings))
      Target.set({ name = wanted.name }, 'windows', wanted.windows)
      on('SADD', 'targets', wanted.name)
      Target.stir(wanted.name)
    end
  end
  on('SET', 'seal-key', args.seal_key, 'NX')
  return { epoch = epoch.id, was_lost = paused, seal_key = on('GET', 'seal-key') }
end

return Script.run(operation, true)
