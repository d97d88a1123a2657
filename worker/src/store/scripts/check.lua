-- Compares Redis with the furthest mark that the broker has, and lets it be used if nothing is missing.

local verbs = {}

-- This writes nothing, since a Redis that is behind may be some other installation's.
function verbs.compare(marker)
  return marker.recovery and 'recovering' or args.mark and not Epoch.has(args.mark) and 'behind'
    or marker.unchecked and 'unchecked' or 'checked'
end

function verbs.note_loss()
  Epoch.note_loss()
  return 'recovering'
end

function verbs.vouch(marker)
  if marker.recovery then
    return 'recovering'
  end
  marker.unchecked = nil
  if args.copy_all then
    marker.copying = Sweep.start()
  end
  for _, name in ipairs(on('SMEMBERS', 'targets')) do
    if args.copy_all and Target.is_held(Target.load(name)) then
      Outbox.hold(Copy.of_target(Target.load(name)))
    end
    Target.wake_workers(name)
  end
  -- No Redis is taken to have a mark that this one gives out.
  next_in_sequence()
  Epoch.save()
  return 'checked'
end

return Script.run(function()
  return { standing = verbs[args.verb](Epoch.marker), epoch = Epoch.marker.id }
end, { unchecked = true })
