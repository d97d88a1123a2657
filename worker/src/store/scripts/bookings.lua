-- Gives a target's cordons, and what its jobs have reserved of its nodes. With `reserve`, it notes that for the job
-- too, unless another has reserved something since the job last looked.
--
-- reserved:<target> holds a reservation by its job's key, as its number and the worker's own text.

-- A job that looked before another one ended has read the platform by then.
local KEPT_AFTER_END = 120000

return Script.run(function()
  local target, name = Target.load(args.target), 'reserved:' .. args.target
  local others, is_latest = {}, true
  for key, entry in pairs(hash_at(name)) do
    local job, number, text = Job.load(key), entry:match('^(%d+) (.*)$')
    if not job or job.ended and job.ended + KEPT_AFTER_END < now then
      on('HDEL', name, key)
    elseif key ~= args.key then
      others[#others + 1] = { number = tonumber(number), is_over = job.ended ~= nil, text = text }
      is_latest = is_latest and tonumber(number) <= (args.known or 0)
    end
  end
  local job = args.reserve and is_latest and Job.load(args.key)
  if job and job.token == args.token then
    on('HSET', name, args.key, string.format('%d %s', next_in_sequence(), args.reserve))
  end
  return { cordons = target.cordons, reservations = unless_empty(others) }
end)
