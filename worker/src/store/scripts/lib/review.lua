-- The jobs that are to be looked at again, because something that they wait for may have changed. Asking for a
-- review is always safe, and a late one lets no job start that should not, since a claim checks the gates itself.
--
-- Reviews go in the order of arrival, and set off more reviews. Those that a script has no time for wait in
-- `reviews`, which the ticks work off. A large set of jobs is not even listed at once: it waits in `sweeps`, scored
-- by its cursor, and the ticks move it to `reviews` piece by piece.

local Review = {}

local REVIEWS_BUDGET, TIMERS_BUDGET, SWEEPS_BUDGET = 1000, 600, 1000
local FEW, MOST_PENDING, MOST_AT_ONCE, SWEPT_AT_ONCE = 20, 500, 200, 1000

-- The earliest is last.
local pending, is_pending = {}, {}

local function put_off(ticket)
  set_score('reviews', ticket, 0)
end

function Review.later(ticket)
  if is_pending[ticket] then
    return
  elseif #pending == MOST_PENDING then
    return put_off(ticket)
  end
  local low, high = 1, #pending + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if pending[middle] > ticket then
      low = middle + 1
    else
      high = middle
    end
  end
  table.insert(pending, low, ticket)
  is_pending[ticket] = true
end

-- The jobs behind a window or a batch wait in a queue, and each lets the next one have a look.
function Review.first_of(queue)
  local ticket = first(queue)
  if ticket then
    Review.later(ticket)
  end
end

local function sweep(command, set)
  set_score('sweeps', command .. ' ' .. set, 0)
end

local function review_if_few(set)
  local are_few = on('SCARD', set) <= MOST_PENDING - #pending
  for _, ticket in ipairs(are_few and on('SMEMBERS', set) or {}) do
    Review.later(ticket)
  end
  return are_few
end

function Review.all_of(set)
  if not review_if_few(set) then
    sweep('SSCAN', set)
  end
end

-- Likewise, and deletes the set. Its name is free at once.
function Review.all_of_and_drop(set)
  if review_if_few(set) then
    return on('DEL', set)
  end
  local dropped = 'dropped:' .. next_in_sequence()
  on('RENAME', set, prefix .. dropped)
  sweep('SPOP', dropped)
end

-- The members of a sorted set from this score on, or all of them if those are many.
function Review.all_from(sorted_set, score)
  if on('ZCOUNT', sorted_set, score, '+inf') > MOST_PENDING - #pending then
    return sweep('ZSCAN', sorted_set)
  end
  for _, ticket in ipairs(on('ZRANGEBYSCORE', sorted_set, score, '+inf')) do
    Review.later(ticket)
  end
end

-- For a set whose jobs the caller deals with itself. If they are many it gets none, and their reviews must do that.
function Review.few_of(set)
  if on('SCARD', set) <= FEW then
    return on('SMEMBERS', set)
  end
  Review.all_of(set)
  return {}
end

function Review.dependants_of(job)
  if job.has_dependants then
    Review.all_of('dependants:' .. job.key)
  end
end

local function review_one(review, ticket)
  local job = Job.of(ticket)
  if job and Job.ticket(job) == ticket then
    review(job)
  else
    set_score('timers', ticket, nil)
  end
end

-- In the order of their times. Those that are left stay due.
function Review.fire_timers(review)
  local has_time = budget(TIMERS_BUDGET)
  for _, ticket in ipairs(on('ZRANGEBYSCORE', 'timers', '-inf', now, 'LIMIT', 0, MOST_AT_ONCE)) do
    if has_time() then
      review_one(review, ticket)
    end
  end
end

-- Returns the tickets, and the next cursor unless that was the last of them.
local function next_piece(command, set, cursor)
  if command == 'SPOP' then
    local tickets = on('SPOP', set, SWEPT_AT_ONCE)
    return tickets, #tickets == SWEPT_AT_ONCE and cursor or nil
  end
  local next_cursor, found = unpack(on(command, set, cursor, 'COUNT', SWEPT_AT_ONCE))
  local tickets = {}
  for i = 1, #found, command == 'ZSCAN' and 2 or 1 do
    tickets[#tickets + 1] = found[i]
  end
  return tickets, next_cursor ~= '0' and next_cursor or nil
end

-- Takes up what earlier scripts have left. A set comes in no order, so none of it is reviewed until all is listed.
function Review.catch_up()
  local has_time = budget(SWEEPS_BUDGET)
  while has_time() do
    local name, cursor = unpack(on('ZRANGE', 'sweeps', 0, 0, 'WITHSCORES'))
    if not name then
      for _, ticket in ipairs(on('ZRANGE', 'reviews', 0, MOST_AT_ONCE / 2 - 1)) do
        set_score('reviews', ticket, nil)
        Review.later(ticket)
      end
      return
    end
    local command, set = name:match('^(%u+) (.*)')
    local tickets, next_cursor = next_piece(command, set, cursor)
    for _, ticket in ipairs(tickets) do
      put_off(ticket)
    end
    set_score('sweeps', name, next_cursor)
  end
end

-- Whether any review has been asked for and not been done.
function Review.is_behind()
  return pending[1] ~= nil or on('EXISTS', 'reviews') + on('EXISTS', 'sweeps') > 0
end

local has_time_to_review

function Review.run(review)
  has_time_to_review = has_time_to_review or budget(REVIEWS_BUDGET)
  while pending[1] do
    local ticket = table.remove(pending)
    is_pending[ticket] = nil
    if has_time_to_review() then
      review_one(review, ticket)
    else
      put_off(ticket)
    end
  end
end

return Review
