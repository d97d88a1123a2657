-- Drops the notices that the broker has confirmed, and hands out the next ones. One worker sends at
-- a time, so events leave in order.
-- args: token, next_token, first and sent (the id of the first confirmed notice, and how many), results,
-- most, lease

return Script.run(function()
  -- By identity, so that a repeat drops nothing twice, and a sender whose turn has lapsed still counts.
  local oldest = args.first and on('LINDEX', 'outbox', 0)
  if oldest and cjson.decode(oldest).id == args.first then
    on('LTRIM', 'outbox', args.sent, -1)
  end
  local holder = on('GET', 'outbox-sender')
  if holder and holder == args.token then
    on('DEL', 'outbox-sender')
    holder = false
  end
  for _, result in ipairs(args.results) do
    local job = Job.load(result.key)
    if job and job.ended and job.result_id == result.id and not job.out then
      job.out = now
      Job.changed(job)
      if job.status ~= 'in_doubt' then
        on('ZADD', 'retained', now, job.key)
      end
    end
  end
  if holder or args.most == 0 then
    return {}
  end
  local notices = unless_empty(on('LRANGE', 'outbox', 0, args.most - 1))
  if notices then
    on('SET', 'outbox-sender', args.next_token, 'PX', args.lease)
  end
  return { notices = notices }
end)
