-- The files are joined into scripts, so what lib/core.lua declares is in scope in all the others.
std = 'lua51'
read_globals = { 'redis', 'cjson', 'ARGV' }

local tables = { 'Script', 'Job', 'Target', 'Line', 'Gate', 'Batch', 'Outbox', 'epoch' }
local helpers = {
  'prefix', 'args', 'now', 'on', 'given_text', 'call_in_parts', 'set_score', 'first', 'unless_empty', 'earliest',
  'next_score', 'next_in_sequence', 'save_epoch',
}
files['**/*.lua'] = { globals = tables, read_globals = helpers }
files['**/lib/core.lua'] = { ignore = { '21[12]', '231', '241' } }
