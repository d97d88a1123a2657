-- How full Redis is. It answers whatever state the namespace is in.

local function operation()
  local usage = Memory.usage()
  usage.unsent_events = on('LLEN', 'outbox')
  usage.paused_batches = on('ZCARD', 'paused-batches')
  return usage
end

return Script.run(operation, { no_epoch = true, earlier_format = true, unchecked = true })
