-- Each VM's history, by its identity. All of it expires, and a loss of Redis's writes is not recovered here.
--
-- history:<target>:<identity> lists the entries, oldest first, each as its time and its JSON. last-seen:… has a time,
-- a word for how the VM was left, and its fields. Those are JSON texts by their paths, so they are compared here with
-- no knowledge of specs. holder:<target>:<vm> is the identity that a job last saw under a name, an id or a uid.
-- `histories` has them all, by when they were last written.

local History = {}

-- A platform may not know these at some moment, which is no change.
local MAY_BE_UNKNOWN = { power = true, node = true, name = true }
local MOST_BYTES, LONGEST_VALUE, LARGEST_JOB = 4096, 200, 2 ^ 20
local TRIMMED_AT_ONCE, DROPPED_AT_ONCE = 5, 50

-- A Proxmox VM that is restored beside its original has the same uid, and another number.
local function identity_of(vm)
  return vm.id:find('^%d+$') and vm.id .. '/' .. vm.uid or vm.uid
end

local function last_seen(vm)
  local at, how, fields = (on('GET', 'last-seen:' .. vm) or ''):match('^(%d+) (%a+) (.*)')
  return tonumber(at), how, fields
end

local function differences(old_text, new_text, is_outside)
  local old, new, paths = cjson.decode(old_text), cjson.decode(new_text), {}
  for path, value in pairs(old) do
    paths[#paths + 1] = value ~= new[path] and (new[path] or not MAY_BE_UNKNOWN[path]) and path or nil
  end
  for path in pairs(new) do
    paths[#paths + 1] = not old[path] and not MAY_BE_UNKNOWN[path] and path or nil
  end
  table.sort(paths)
  local changes, bytes = {}, 0
  local function brief(value)
    return not value and 'null' or #value > LONGEST_VALUE and '"(too long)"' or value
  end
  for _, path in ipairs(paths) do
    local change = { path, brief(old[path]), brief(new[path]) }
    bytes = bytes + #table.concat(change)
    changes[#changes + 1] = bytes <= MOST_BYTES and change or nil
  end
  return changes[1] and cjson.encode({ changes = changes, omitted = #paths - #changes, outside = is_outside })
end

local function append(vm, entry, bounds)
  local list = 'history:' .. vm
  local length = on('RPUSH', list, string.format('%d %s', now, entry))
  local dropped = math.max(length - bounds.length, 0)
  for _ = 1, math.min(TRIMMED_AT_ONCE, length - 1) do
    local at = tonumber((on('LINDEX', list, dropped) or ''):match('^%d+'))
    if not at or at > now - bounds.age then
      break
    end
    dropped = dropped + 1
  end
  if dropped > 0 then
    on('LTRIM', list, dropped, -1)
  end
  on('PEXPIRE', list, bounds.age)
end

-- What is missing from the history since a recovery, or since a doubt, may have been done by a job.
local function is_complete(at, how)
  local loss = Epoch.marker.loss
  return how == 'known' and (not loss or at > (loss.recovered or now))
end

local function note_seen(target, vm, how, fields, bounds)
  local identity = identity_of(vm)
  on('SET', 'last-seen:' .. target .. ':' .. identity, string.format('%d %s %s', now, how, fields), 'PX', bounds.age)
  on('ZADD', 'histories', now, target .. ':' .. identity)
  for _, spelling in ipairs({ vm.uid, vm.id, vm.name }) do
    on('SET', 'holder:' .. target .. ':' .. spelling, identity, 'PX', bounds.age)
  end
end

-- For a job that is about to end. `note` has the VM's fields as it `found` and `left` them, and its `entry`, if it
-- has changed something.
function History.note(job, note)
  -- A read has passed a job in doubt, and may have seen its work.
  if not note.entry and Lock.is_anothers(job, note.id) then
    return
  end
  local vm = job.target .. ':' .. identity_of(note)
  local at, how, fields = last_seen(vm)
  local found = note.found or not note.entry and note.left
  -- One that goes on after a doubt found its VM before it left those fields.
  local goes_on = job.reopened and job.reopened.by == 'resolve'
  local has_changed = found and fields and fields ~= '{}' and found ~= fields and not goes_on
  local meanwhile = has_changed and differences(fields, found, is_complete(at, how))
  if meanwhile then
    append(vm, meanwhile, note.bounds)
  end
  if note.entry then
    append(vm, note.entry, note.bounds)
  elseif found == fields and is_complete(at, how) then
    return
  end
  note_seen(job.target, note, note.how, note.left or found or fields or '{}', note.bounds)
end

-- Nobody has read the VM since, so its `entry` has no changes.
function History.note_abandoned(job, entry, bounds)
  if job.found and job.found.uid and bounds then
    local vm = job.target .. ':' .. identity_of(job.found)
    entry.key, entry.owner, entry.client, entry.status = name_of(job.key), owner_of(job.key), job.client, 'in_doubt'
    append(vm, cjson.encode(entry), bounds)
    note_seen(job.target, job.found, 'unknown', select(3, last_seen(vm)) or '{}', bounds)
  end
end

-- Histories expire by the setting that they were written under. A full Redis must not have to wait for that once
-- `age` has been lowered, since it admits no job that would write them again. Returns whether there may be more.
function History.drop_some(age)
  local old = on('ZRANGEBYSCORE', 'histories', '-inf', now - age, 'LIMIT', 0, DROPPED_AT_ONCE)
  for _, vm in ipairs(old) do
    if on('EXISTS', 'last-seen:' .. vm) == 1 and Memory.has_room_for(LARGEST_JOB) then
      return false
    end
    on('UNLINK', 'history:' .. vm, prefix .. 'last-seen:' .. vm)
    on('ZREM', 'histories', vm)
  end
  return #old == DROPPED_AT_ONCE
end

-- The latest `limit` entries, oldest first, of the VM with this id and uid, or else of the last that had `spelling`.
function History.read(target, vm, spelling, limit)
  local identity = vm and identity_of(vm) or on('GET', 'holder:' .. target .. ':' .. spelling)
  if not identity then
    return {}
  end
  local _, how, fields = last_seen(target .. ':' .. identity)
  return { uid = identity:match('^%d+/(.*)') or identity, how = how, fields = fields },
    on('LRANGE', 'history:' .. target .. ':' .. identity, -limit, -1)
end

return History
