-- Runs a script's operation between the checks and the writes that all scripts share.

local Script = {}

-- `tolerated` names the obstacles that the operation deals with itself.
function Script.run(operation, tolerated)
  Epoch.watch()
  local code, obstacle = Epoch.obstacle()
  if code and not (tolerated and tolerated[code]) then
    return redis.error_reply(code:upper() .. ' ' .. obstacle)
  end
  local reply, texts = operation()
  Review.run(Lifecycle.review)
  Batch.flush(Copy.of_batch)
  local violation = Job.flush()
  Outbox.flush()
  flush_deferred_writes()
  Target.flush()
  -- Redis undoes nothing. To stop at the job itself would leave its line and its counts half written.
  if violation then
    return redis.error_reply('BAD_STATE ' .. violation)
  end
  local mark = Epoch.marker and Epoch.mark()
  local envelope = { reply = reply, now = now, mark = mark, notices = Outbox.filled, looks = Pin.wanted }
  return { cjson.encode(envelope), texts or {} }
end

return Script
