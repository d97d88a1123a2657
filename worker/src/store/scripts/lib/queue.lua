-- The heads of lines that wait for a slot. Each set is scored by when a worker may next claim them.
--
--   due:<priority>:<target>              all of them
--   due-of:<priority>:<target>:<client>  those of one client
--   waiting:<priority>:<target>          those that wait for the platform, which a claim finds ahead of the backlog
--   begun:<priority>:<target>            those, and the ones that have written
--
-- Within a priority, clients take turns: the one that was served longest ago is next. turns:<priority>:<target>
-- remembers that.

local Queue = {}

local rotas, has_nothing_due = {}, {}

local function queue_of(priority, target, client)
  return 'due-of:' .. priority .. ':' .. target .. ':' .. (client or '')
end

-- With no `due`, takes the job out.
function Queue.set(job, priority, due)
  local ticket, own = Job.ticket(job), queue_of(priority, job.target, job.client)
  set_score('due:' .. priority .. ':' .. job.target, ticket, due)
  set_score(own, ticket, due)
  has_nothing_due[own] = nil
  if job.waiting then
    set_score('waiting:' .. priority .. ':' .. job.target, ticket, due)
  end
  if job.waiting or job.written then
    set_score('begun:' .. priority .. ':' .. job.target, ticket, due)
  end
end

-- The clients that have unfinished jobs, in the order of their turns.
local function rota_of(priority, target)
  local turns = 'turns:' .. priority .. ':' .. target
  if not rotas[turns] then
    local clients, served = Backlog.clients(target), {}
    local rows = clients[2] and on('ZRANGE', turns, 0, -1, 'WITHSCORES') or {}
    for i = 1, #rows, 2 do
      served[rows[i]] = tonumber(rows[i + 1])
    end
    table.sort(clients, function(a, b)
      return (served[a] or 0) < (served[b] or 0) or served[a] == served[b] and a < b
    end)
    rotas[turns] = clients
  end
  return rotas[turns], turns
end

-- The job whose turn it is. `first_due` takes one from a set.
function Queue.next(priority, target, first_due)
  for _, client in ipairs((rota_of(priority, target))) do
    local own = queue_of(priority, target, client)
    local job = not has_nothing_due[own] and first_due(own)
    if job then
      return job
    end
    has_nothing_due[own] = true
  end
end

-- Sends the job's client to the back.
function Queue.end_turn(job, priority)
  local rota, turns = rota_of(priority, job.target)
  for i, client in ipairs(rota[2] and rota or {}) do
    if client == (job.client or '') then
      table.insert(rota, table.remove(rota, i))
      return set_score(turns, client, next_in_sequence())
    end
  end
end

return Queue
