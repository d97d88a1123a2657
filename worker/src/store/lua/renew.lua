-- Extends a worker's leases.
-- args: lease, leases

return Script.run(function()
  local standings = {}
  for i, lease in ipairs(args.leases) do
    local job = Job.leased(lease)
    if job then
      on('ZADD', 'running:' .. job.target, now + args.lease, Job.ticket(job))
    end
    standings[i] = not job and 'lost' or job.cancelled_by and 'cancelled' or 'held'
  end
  return standings
end)
