-- Visits every job of some statuses, in order of arrival within each and a part to a script.

local Sweep = {}

local MOST_JOBS, MOST_BYTES = 100, 2 ^ 21

Sweep.UNFINISHED = { 'queued', 'retrying', 'running' }

function Sweep.start()
  return { index = 1, seq = 0 }
end

-- Moves `cursor` on, and returns whether there may be more.
function Sweep.some(statuses, cursor, visit)
  local jobs, bytes, has_time = MOST_JOBS, MOST_BYTES, budget(1000)
  while statuses[cursor.index] and jobs > 0 and bytes > 0 and has_time() do
    local index = 'index:status:' .. statuses[cursor.index]
    local row = on('ZRANGEBYSCORE', index, '(' .. cursor.seq, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
    if row[1] then
      local job = Job.load(row[1])
      cursor.seq, jobs, bytes = tonumber(row[2]), jobs - 1, bytes - job.size
      visit(job)
    else
      cursor.index, cursor.seq = cursor.index + 1, 0
    end
  end
  return statuses[cursor.index] ~= nil
end

return Sweep
