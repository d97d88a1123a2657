-- Takes a part of a listing of where a target's VMs are. lib/node.lua says what that is for.

local MOST_RUNNING = 200

-- A job that has written knows its node better than a listing does.
local function relocate(job, node)
  if not node or node == job.node or job.v > FORMAT then
    return
  elseif job.state == 'in_line' and job.node then
    Node.stop_waiting(job)
    job.node = node
    Job.changed(job)
    Line.advance(job)
  elseif job.state ~= 'in_line' and not (job.written and job.node) then
    Lifecycle.settle_on(job, node)
  end
end

return Script.run(function()
  local target = Target.load(args.target)
  Target.set(target, 'locate_at', now + args.again)
  if args.nodes then
    on('UNLINK', 'vm-nodes:' .. target.name)
    Target.set(target, 'nodes', args.nodes)
    Target.set(target, 'silent_node', nil)
    Target.wake_workers_if_free(target.name)
  end
  for _, vm in ipairs(args.vms) do
    local spelling, node = unpack(vm)
    on('HSET', 'vm-nodes:' .. target.name, spelling, node)
    local head = Line.head({ target = target.name, subject = spelling })
    if head then
      relocate(head, node)
    end
  end
  if args.silent then
    Target.set(target, 'silent_node', args.silent)
    local has_time = budget(1000)
    for _, ticket in ipairs(on('ZRANGE', 'running:' .. target.name, 0, MOST_RUNNING - 1)) do
      local job = has_time() and Job.of(ticket)
      if job then
        relocate(job, Node.of(job))
      end
    end
  end
  return true
end)
