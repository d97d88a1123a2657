-- Writes the epoch marker if there is none, and registers a worker's targets.

local function operation()
  local is_first_start = not Epoch.marker and not args.set_up_before
  if not Epoch.marker then
    -- Workers that Redis has forgotten may still hold leases, and their requests may still land.
    Epoch.marker = {
      id = args.new_epoch, defaults = args.defaults, retired = 0, server = Epoch.server(),
      paused_until = is_first_start and 0 or now + args.pause,
    }
    Epoch.save()
    if not is_first_start then
      Epoch.note_loss()
    end
  end
  for _, wanted in ipairs(args.targets) do
    if args.overwrite or on('HEXISTS', 'target:' .. wanted.name, 'settings') == 0 then
      on('HSET', 'target:' .. wanted.name, 'settings', cjson.encode(wanted.settings))
      Target.set({ name = wanted.name }, 'windows', wanted.windows)
      on('SADD', 'targets', wanted.name)
      Target.wake_workers(wanted.name)
    end
  end
  on('SET', 'seal-key', args.seal_key, 'NX')
  return { epoch = Epoch.marker.id, is_first_start = is_first_start, seal_key = on('GET', 'seal-key') }
end

return Script.run(operation, { no_epoch = true, unchecked = true })
