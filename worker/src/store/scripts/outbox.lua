-- Drops the notices that the broker has confirmed, and hands out the next ones. One worker sends at
-- a time, so events leave in order.
-- It returns the notices as texts.

-- By identity, so that a repeat drops nothing twice, and a sender whose turn has lapsed still counts.
local function drop_confirmed()
  if args.first and Outbox.oldest_id() == args.first then
    on('LTRIM', 'outbox', args.sent, -1)
    local retained = {}
    for i, result in ipairs(args.results) do
      retained[i] = string.format('%d %d %s', now, Outbox.number(result.id), result.key)
    end
    call_in_parts('RPUSH', 'retained', retained)
    if args.is_awaited then
      redis.call('PUBLISH', Epoch.wake_channel(FORMAT), cjson.encode(Epoch.mark(Outbox.confirmed())))
    end
  end
end

return Script.run(function()
  drop_confirmed()
  local holder = on('GET', 'outbox-sender')
  if holder and holder ~= args.token then
    return true
  end
  local notices = args.most > 0 and unless_empty(on('LRANGE', 'outbox', 0, args.most - 1)) or nil
  -- Whose turn it is need not wait for the disk: were it forgotten, the worst would be an event twice.
  redis.set_repl(redis.REPL_REPLICA)
  if notices then
    on('SET', 'outbox-sender', args.next_token, 'PX', args.turn)
  elseif holder then
    on('DEL', 'outbox-sender')
  end
  redis.set_repl(redis.REPL_ALL)
  return true, notices
end)
