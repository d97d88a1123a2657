-- The jobs that are to be looked at again before the script ends, because something that they wait for may
-- have changed. Asking for a review is always safe.

local Review = {}

-- Reviews set off reviews. Past this many in one script the rest go to the timers, so that a large
-- batch never blocks Redis.
local BUDGET = 500
local tickets = {}

function Review.later(ticket)
  if #tickets < BUDGET then
    table.insert(tickets, ticket)
  else
    set_score('timers', ticket, now)
  end
end

-- The jobs behind a window or a batch wait in a queue, and each lets the next one have a look.
function Review.first_of(queue)
  local ticket = first(queue)
  if ticket then
    Review.later(ticket)
  end
end

-- In their order of arrival.
function Review.all_of(set)
  local members = on('SMEMBERS', set)
  table.sort(members)
  for _, ticket in ipairs(members) do
    Review.later(ticket)
  end
end

function Review.dependants_of(job)
  if job.has_dependants then
    Review.all_of('dependants:' .. job.key)
  end
end

function Review.run(review)
  for _, ticket in ipairs(tickets) do
    local job = Job.of(ticket)
    if job and Job.ticket(job) == ticket then
      review(job)
    else
      set_score('timers', ticket, nil)
    end
  end
  tickets = {}
end

return Review
