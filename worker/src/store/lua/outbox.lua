-- Drops the notices that the broker has confirmed, and hands out the next ones. One worker sends at
-- a time, so events leave in order. Each handout has its own token, so a repeat drops nothing twice.
-- args: token, next_token, sent, results, most, lease

return Script.run(function()
  local holder = on('GET', 'outbox-sender')
  if holder and holder == args.token then
    on('LTRIM', 'outbox', args.sent, -1)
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
