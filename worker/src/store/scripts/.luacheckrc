-- The files are joined into scripts in this order, so a module can use only those before it.
std = 'lua51'
read_globals = { 'redis', 'cjson', 'ARGV' }

local modules = {
  'Epoch', 'State', 'Job', 'Memory', 'Retention', 'Refusals', 'Feed',
  'Outbox', 'Review', 'Target', 'Backlog', 'Batch', 'Copy', 'Sweep', 'Canary',
  'Queue', 'Node', 'Demand', 'Spread', 'Line', 'Lock', 'Turn', 'Pin', 'Snapshot', 'History',
  'Gate', 'Lifecycle', 'Script',
}
local core = {
  'prefix', 'FORMAT', 'args', 'now', 'given_text', 'call_in_parts', 'set_score', 'on', 'first', 'unless_empty',
  'earliest', 'next_score', 'next_in_sequence', 'flush_deferred_writes',
  'worker_mark', 'latest_in_sequence', 'skip_sequence_to', 'spend', 'budget', 'hash_at',
  'scoped', 'owner_of', 'name_of',
}

files['lib/core.lua'] = { ignore = { '21[12]' } }
for i = 1, #modules do
  local earlier = {}
  for j = 1, i - 1 do
    earlier[j] = modules[j]
  end
  files['lib/' .. modules[i]:lower() .. '.lua'] = { read_globals = core, globals = earlier }
end
files['[a-z]*.lua'] = { read_globals = core, globals = modules }
