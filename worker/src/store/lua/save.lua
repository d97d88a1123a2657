-- Stores a job's journal, and renews its lease.
-- args: key, token, lease, revision, journal, format, written, occupying, steps, sending

return Script.run(function()
  local job = Job.leased(args)
  if not job then
    return 'lost'
  end
  -- A save that timed out on an old connection may still arrive, after a newer one.
  if args.revision > job.revision then
    on('HSET', 'job:' .. job.key, 'journal', args.journal)
    job.v, job.revision = math.max(job.v, args.format), args.revision
    job.written, job.occupying = args.written or nil, args.occupying or nil
    if args.steps > (job.steps or 0) then
      job.steps, job.crashes = args.steps, nil
    end
    if args.sending and job.timeline[#job.timeline].detail ~= args.sending then
      Job.note(job, 'step', args.sending)
    end
    Job.changed(job)
  end
  on('ZADD', 'running:' .. job.target, now + args.lease, Job.ticket(job))
  return job.cancelled_by and 'cancelled' or 'held'
end)
