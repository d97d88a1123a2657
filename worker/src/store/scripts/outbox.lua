-- Drops the notices that the broker has confirmed, and hands out the next ones. One worker sends at
-- a time, so events leave in order.
-- It returns the notices as texts.

local LARGEST_HANDOUT = 4 * 2 ^ 20
local PART = 32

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

-- As many as were asked for, unless they are large.
local function next_notices()
  local notices, bytes = {}, 0
  for from = 0, args.most - 1, PART do
    local part = on('LRANGE', 'outbox', from, math.min(from + PART, args.most) - 1)
    for _, notice in ipairs(part) do
      notices[#notices + 1], bytes = notice, bytes + Memory.footprint(notice)
      if bytes >= LARGEST_HANDOUT then
        return notices
      end
    end
    if #part < PART then
      break
    end
  end
  return unless_empty(notices)
end

return Script.run(function()
  drop_confirmed()
  local holder = on('GET', 'outbox-sender')
  if holder and holder ~= args.token then
    return true
  end
  local notices = next_notices()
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
