-- The states of a job, and the fields that it has in each. docs/architecture.md has the diagram.
--
--   gated     waits outside its VM's line, for a time, another job, a window or its batch
--   in_line   has a place in the line, and no slot
--   claimed   has a slot, and a worker that holds its lease
--   detached  has a slot and no worker: a write may be in flight, or its VM is owed a start
--   in_doubt  has a result that an operator must resolve
--   ended     has its result
--
-- The state is the store's own. What users see is `status`.

local State = {}

-- In each state a field is required (x), optional (?) or absent (-). Times are in milliseconds since 1970.
local STATES =      'gated in_line claimed detached in_doubt ended'
local FIELDS = {
  -- What was submitted.
  v               = 'x     x       x       x        x        x', -- the stored format
  key             = 'x     x       x       x        x        x',
  digest          = 'x     x       x       x        x        x', -- the fingerprint, which no event may show
  target          = 'x     x       x       x        x        x',
  subject         = 'x     x       x       x        x        x', -- the VM or pool, as the job spells it
  size            = 'x     x       x       x        x        x',
  weight          = '?     ?       ?       ?        ?        ?', -- if it is large, what it takes of a worker's memory
  admitted        = 'x     x       x       x        x        x',
  submitted       = '?     ?       ?       ?        ?        ?', -- by its message, if that was earlier
  client          = '?     ?       ?       ?        ?        ?', -- who submitted it
  reads           = '?     ?       ?       ?        ?        ?', -- it writes nothing
  alias           = '?     ?       ?       ?        ?        ?', -- the id or new name that it gives its VM
  makes           = '?     ?       ?       ?        ?        ?', -- it may make or restore a VM
  snapshots       = '?     ?       ?       ?        ?        ?', -- it takes a snapshot
  destroys        = '?     ?       ?       ?        ?        ?', -- a failed snapshot stops it
  pins            = '?     ?       ?       ?        ?        ?', -- it must not meet a later VM
  dry_run         = '?     ?       ?       ?        ?        ?',
  bulk            = '?     ?       ?       ?        ?        ?',
  windowed        = '?     ?       ?       ?        ?        ?', -- it needs a maintenance window
  risky           = '?     ?       ?       ?        ?        ?', -- it may interrupt or destroy
  not_before      = '?     ?       ?       ?        ?        ?',
  expires_at      = '?     ?       ?       ?        ?        ?',
  after           = '?     ?       ?       ?        ?        ?',
  batch           = '?     ?       ?       ?        ?        ?',
  distant         = '?     ?       ?       ?        -        -', -- it came for more than a day later
  replies         = '?     ?       ?       ?        ?        ?', -- who else is to get each result

  -- Its history.
  state           = 'x     x       x       x        x        x',
  status          = 'x     x       x       x        x        x',
  seq             = 'x     x       x       x        x        x', -- its order of arrival; a retry arrives anew
  first_seq       = '?     ?       ?       ?        ?        ?', -- the one that it had before any retry
  moments         = 'x     x       x       x        x        x', -- the length of the timeline
  attempts        = 'x     x       x       x        x        x',
  failed_attempts = '?     ?       ?       ?        ?        ?',
  released        = '?     ?       ?       ?        ?        ?', -- when the last wait that it asked for ended
  started         = '?     ?       x       x        ?        ?',
  cancelled_by    = '?     ?       ?       ?        ?        ?',
  heard_cancel    = '?     ?       ?       ?        ?        ?', -- it has been given back since then
  retried_by      = '?     ?       ?       ?        ?        ?',
  resolved_by     = '?     ?       ?       ?        -        ?',
  standing        = '?     ?       ?       ?        ?        ?', -- under which its batch lists it
  audited         = '?     ?       ?       ?        ?        ?', -- the serial of its latest copy that has come round
  stripped        = '?     ?       -       -        ?        ?', -- it was recovered without its secrets or its journal
  wrote           = '?     ?       ?       ?        ?        ?', -- a run that has ended wrote something
  runs            = '?     ?       ?       ?        ?        ?', -- how many it has begun, if more than one
  reopened        = '?     ?       ?       ?        ?        ?', -- how often, and how it was last

  -- Its VM.
  meant           = '?     ?       ?       ?        ?        ?', -- the uid that it is for, or '' for none
  found           = '?     ?       ?       ?        ?        ?', -- the id, name and uid that it read before writing
  node            = '-     ?       ?       ?        -        -', -- against which its slot counts, or will
  replaced        = '?     ?       ?       ?        -        -', -- that is not the VM that it is for
  unsaved         = '?     ?       ?       ?        -        -', -- by spelling, snapshots that failed before it came

  -- What it waits for.
  gate            = 'x     -       -       -        -        -',
  unjudged        = '?     -       -       -        -        -', -- release 1 left it at the gate after the canary's
  needs           = '?     ?       -       -        -        -', -- the `seq` of each job that has yet to succeed
  behind_doubt    = '-     ?       -       -        -        -', -- what it needs is in doubt, or behind one
  has_dependants  = '?     ?       ?       ?        ?        -',
  place           = '-     x       x       x        -        -', -- its order in the line
  deadline        = '-     x       x       x        -        -',
  due             = '-     ?       x       x        -        -',
  blocked         = '-     ?       -       ?        -        -', -- the native id that another job has locked
  behind          = '-     ?       -       -        -        -', -- the job that is ahead of it in another line
  crowded         = '-     ?       -       -        -        -', -- its node is full; the priority that it waits with
  has_followers   = '-     ?       ?       ?        ?        -',
  waiting         = '-     ?       ?       ?        -        -', -- what it waits for on the platform
  error           = '?     ?       -       ?        -        -', -- the outcome of the attempt that failed

  -- Its run.
  token           = '-     -       x       -        -        -',
  worker          = '-     -       x       -        -        -',
  claimed_at      = '-     -       x       -        -        -',
  revision        = '-     -       x       -        -        -', -- of the latest lock or save under this lease
  written         = '-     ?       ?       x        -        -', -- only a worker can end it
  occupying       = '-     -       ?       x        -        -', -- it keeps its slot without a worker
  lock            = '-     ?       ?       ?        ?        -', -- the native id that it has locked
  group           = '-     ?       ?       ?        ?        -', -- the label and value that it has locked with that
  steps           = '?     ?       ?       ?        -        -', -- how many are done
  step            = '?     ?       ?       ?        -        -', -- the one that the timeline noted last
  crashes         = '?     ?       ?       ?        -        -',

  -- Its result.
  ended           = '-     -       -       -        x        x',
  result          = '-     -       -       -        x        x', -- the number of its notice
  result_epoch    = '-     -       -       -        x        x',
  left_place      = '-     -       -       -        ?        ?', -- where in the line a snapshot was
  made            = '-     -       -       -        ?        ?', -- a VM that it made or renamed, and its new spellings
  held_place      = '-     -       -       -        ?        -', -- where in the line it would go on
  idle            = '-     -       -       -        -        ?', -- it is in a batch, and did or proved nothing
  kept            = '-     -       -       -        -        ?', -- the size of its texts, if they are large
  trimmed         = '-     -       -       -        -        ?', -- those are gone, so it cannot run again
  failure         = '-     -       -       -        -        ?', -- why the store, and no worker, ended it
}

local REQUIRED, ABSENT = ('x-'):byte(1, 2)
local columns = {}

-- Whether each field of the state is required, and how many are. A script reads a column once for all its jobs.
local function column_of(state)
  if not columns[state] then
    local offset, column = STATES:find(state, 1, true), { fields = {}, required = 0 }
    for field, rules in pairs(FIELDS) do
      local rule = rules:byte(offset)
      if rule ~= ABSENT then
        column.fields[field], column.required = rule == REQUIRED, column.required + (rule == REQUIRED and 1 or 0)
      end
    end
    columns[state] = column
  end
  return columns[state]
end

function State.fields(state)
  return column_of(state).fields
end

-- Drops the fields that the new state does not have. The caller sets those that it requires.
function State.enter(job, state)
  local fields = column_of(state).fields
  job.state = state
  for field in pairs(job) do
    if fields[field] == nil and FIELDS[field] then
      job[field] = nil
    end
  end
end

local function describe(job, fault, field)
  return string.format('a job that is %s %s `%s`: %s', job.state, fault, field, job.key)
end

-- How the job breaks the table, if it does. A job of another format has another table.
function State.violation(job)
  if job.v ~= FORMAT then
    return nil
  end
  local column, found = column_of(job.state), 0
  local fields = column.fields
  for field in pairs(job) do
    if fields[field] then
      found = found + 1
    elseif fields[field] == nil then
      return describe(job, 'has', field)
    end
  end
  if found < column.required then
    for field, is_required in pairs(fields) do
      if is_required and job[field] == nil then
        return describe(job, 'lacks', field)
      end
    end
  end
end

-- The hash in which the job counts, and the field, with a line break between them. `loads` has each worker's jobs, and
-- `held:<target>` those whose wait no queue shows.
function State.tally(job)
  if job.v ~= FORMAT or job.ended then
    return nil
  elseif job.state == 'claimed' then
    return job.worker and 'loads\n' .. job.worker
  end
  local wait = job.gate or job.needs and 'after' or job.state == 'in_line' and (job.blocked or job.behind) and 'vm'
  return wait and 'held:' .. job.target .. '\n' .. wait or nil
end

-- A job that has started stays the head of its line, and no gate or deadline applies to it.
function State.has_started(job)
  return job.state == 'claimed' or job.written ~= nil
end

return State
