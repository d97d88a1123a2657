-- Keeps one node of a target from taking all of its slots, since a task that never ends keeps its slot.
--
-- A node's share is three quarters of the slots, and never all. The same goes for those that bulk jobs may use. A
-- target that is known to have only one node has no such limit.
--
-- A job's node is known in two ways. The job tells it with its first write, and gives way instead if the node is
-- full. And since the read before that may be what hangs, a worker lists where the VMs are while jobs wait
-- (locate.lua), and a claim looks the VM up in vm-nodes:<target>.
--
-- node-slots:<target>:<node> has the jobs that hold a slot, with a score of 1 for bulk ones. A head that a claim has
-- passed over leaves its queue for crowded:<target>:<node>, which is in the order of priority, client and ticket.
-- crowded:<target> names the nodes that have any.

local Node = {}

-- For how long a job must have been due before its target counts as stalled.
local STALL = 2000

local function share(slots)
  return math.max(slots - math.max(math.floor(slots / 4), 1), 1)
end

local function slots_of(target, node)
  return 'node-slots:' .. target .. ':' .. node
end

local function crowd_of(target, node)
  return 'crowded:' .. target .. ':' .. node
end

local function entry(job)
  return job.crowded .. '\n' .. (job.client or '') .. '\n' .. Job.ticket(job)
end

function Node.is_full(target, node, priority)
  if not node or target.nodes and tonumber(target.nodes) < 2 then
    return false
  end
  local slots = slots_of(target.name, node)
  local all, reserved = target.settings.max_concurrent, target.settings.reserved_slots
  return on('ZCARD', slots) >= share(all)
    or priority == 'bulk' and reserved > 0 and on('ZCOUNT', slots, 1, 1) >= share(all - reserved)
end

-- A VM that was not listed is taken to be on the node that did not answer, if there was one.
function Node.of(job)
  local target = Target.load(job.target)
  if job.node or Target.number(target, 'nodes') < 2 then
    return job.node
  end
  return on('HGET', 'vm-nodes:' .. job.target, job.subject) or not job.makes and target.silent_node or nil
end

function Node.free_slot(job)
  if job.node then
    set_score(slots_of(job.target, job.node), Job.ticket(job), nil)
  end
end

-- Counts the job's slot against this node, in place of any other.
function Node.count_slot(job, node)
  if node then
    Node.free_slot(job)
    job.node = node
    Job.changed(job)
    set_score(slots_of(job.target, node), Job.ticket(job), job.bulk and 1 or 0)
  end
end

-- For a job that is due, so that it does not stand in the way of those for other nodes.
function Node.wait(job, node, priority)
  Queue.set(job, priority, nil)
  job.node, job.crowded = node, priority
  Job.changed(job)
  on('ZADD', crowd_of(job.target, node), 0, entry(job))
  on('SADD', 'crowded:' .. job.target, node)
end

-- The caller puts the job in its queue, if it belongs there.
function Node.stop_waiting(job)
  if job.crowded then
    local crowd = crowd_of(job.target, job.node)
    on('ZREM', crowd, entry(job))
    if on('EXISTS', crowd) == 0 then
      on('SREM', 'crowded:' .. job.target, job.node)
    end
    job.crowded = nil
    Job.changed(job)
  end
end

function Node.crowded(target)
  return on('SMEMBERS', 'crowded:' .. target.name)
end

-- How many jobs have been passed over for their nodes, and for how many of them those now have room.
function Node.count_waiting(target)
  local jobs, with_room = 0, 0
  for _, node in ipairs(Node.crowded(target)) do
    local crowd, room = on('ZCARD', crowd_of(target.name, node)), 0
    if not Node.is_full(target, node, 'bulk') then
      room = share(target.settings.max_concurrent) - on('ZCARD', slots_of(target.name, node))
    end
    jobs, with_room = jobs + crowd, with_room + math.min(crowd, math.max(room, 0))
  end
  return jobs, with_room
end

-- If the node has room, returns the first job of each client and priority to its queue. The usual turns then
-- decide which of them starts.
function Node.let_in(target, node, has_time)
  for _, priority in ipairs({ 'normal', 'bulk' }) do
    local from, to = not Node.is_full(target, node, priority) and priority, priority .. ':'
    while from and has_time() do
      local found = on('ZRANGE', crowd_of(target.name, node), '(' .. from, '(' .. to, 'BYLEX', 'LIMIT', 0, 1)
      local lane, ticket = (found[1] or ''):match('^(.*\n)(.*)')
      if ticket then
        local job = Job.of(ticket)
        Node.stop_waiting(job)
        Queue.set(job, priority, job.due)
      end
      from = lane and lane .. ':'
    end
  end
end

local function is_stalled(target)
  local function is_overdue(priority)
    return on('ZCOUNT', 'due:' .. priority .. ':' .. target.name, '-inf', now - STALL) > 0
  end
  if Target.free_slots(target) <= 0 then
    return is_overdue('normal') or is_overdue('bulk')
  end
  return target.settings.reserved_slots > 0 and not Target.has_free_bulk_slot(target) and is_overdue('bulk')
end

-- Whether it would help to list where the target's VMs are.
function Node.wants_locating(target)
  return now >= Target.number(target, 'locate_at') and target.settings.max_concurrent > 1
    and (on('EXISTS', 'crowded:' .. target.name) == 1 or is_stalled(target))
end

return Node
