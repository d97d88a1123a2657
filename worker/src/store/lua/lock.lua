-- Takes a VM's native id for a job.
-- args: key, token, id

return Script.run(function()
  local job = Job.leased(args)
  return job and Line.lock(job, args.id) or 'lost'
end)
