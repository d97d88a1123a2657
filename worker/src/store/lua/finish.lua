-- Stores a job's result, frees its slot and its line, and puts the result in the outbox.
-- args: key, token, status, outcome, attempts

return Script.run(function()
  local job = Job.leased(args)
  if job then
    job.attempts = args.attempts
    -- A cancel that came too late to stop anything did not end the job.
    job.cancelled_by = args.status == 'cancelled' and job.cancelled_by or nil
    Job.finish(job, args.status, args.outcome, job.cancelled_by)
  end
  return job ~= nil
end)
