-- Gives a job up at an operator's word, with no help from the worker that has it, which may be hung.
--
-- Only the engine can tell from a journal what a job has done. So the first call returns the journal, and the second
-- brings the outcome that was made of it, which counts only if the journal is still the same. Both are texts.

local function drop(job)
  job.cancelled_by = job.cancelled_by or args.by
  Job.changed(job)
  if job.state == 'claimed' then
    Lifecycle.put_back(job, now)
  else
    Lifecycle.review(job)
  end
end

return Script.run(function()
  local job = Job.load(args.key)
  if not job then
    return 'not_found'
  elseif job.status == 'in_doubt' or job.status == 'cancelled' then
    return 'done'
  elseif job.ended then
    return { refused = 'the job has already ended as ' .. job.status }
  elseif not job.written then
    -- Every write is journaled first, so nothing is in doubt.
    drop(job)
    return 'done'
  end
  local journal = Job.text(job, 'journal') or ''
  if not args.has_outcome or given_text(1) ~= journal then
    return 'needs_outcome', { journal, Job.text(job, 'body') }
  end
  Job.set_text(job, 'summary', nil)
  History.note_abandoned(job, args.entry, args.bounds)
  Lifecycle.finish(job, 'in_doubt', given_text(2), args.by)
  return 'done'
end)
