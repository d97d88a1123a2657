-- Says of each held copy whether it is still needed.

local function verdict(copy, first_unsent)
  local job = Job.load(copy.key)
  if job and job.digest == copy.digest then
    return job.ended and job.result < first_unsent and 'done' or 'unfinished'
  end
  -- Workers may all have been away for longer than the retention, and the record retired in good order.
  local was_retired = copy.epoch == Epoch.marker.id and copy.admitted <= Epoch.marker.retired
  return was_retired and 'done' or 'lost'
end

return Script.run(function()
  local verdicts, oldest = {}, Outbox.oldest_id()
  local first_unsent = oldest and Outbox.number(oldest) or math.huge
  for i, copy in ipairs(args.copies) do
    verdicts[i] = verdict(copy, first_unsent)
  end
  return verdicts
end)
