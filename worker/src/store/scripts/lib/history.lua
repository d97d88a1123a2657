-- Each VM's history, by its uid. All of it expires, and a loss of Redis's writes is not recovered here.
--
-- history:<target>:<uid> lists the entries, oldest first, each as its time and its JSON. last-seen:<target>:<uid> has
-- a time, a word for how the VM was left, and its fields. Those are JSON texts by their paths, so they are compared
-- here with no knowledge of specs. holder:<target>:<vm> is the uid that a job last saw under a name or an id.

local History = {}

-- A platform may not know these at some moment, which is no change.
local MAY_BE_UNKNOWN = { power = true, node = true, name = true }
local MOST_BYTES, LONGEST_VALUE = 4096, 200
local TRIMMED_AT_ONCE = 5

local function last_seen(vm)
  local at, how, fields = (on('GET', 'last-seen:' .. vm) or ''):match('^(%d+) (%a+) (.*)')
  return tonumber(at), how, fields
end

local function differences(old_text, new_text)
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
  return changes[1] and cjson.encode({ changes = changes, omitted = #paths - #changes })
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
local function is_comparable(job, at, how)
  local loss = Epoch.marker.loss
  local goes_on = job.reopened and job.reopened.by == 'resolve'
  return how == 'known' and not goes_on and (not loss or at > (loss.recovered or now))
end

-- For a job that is about to end. `note` has the VM's fields as it `found` and `left` them, and its `entry`, if it
-- has changed something.
function History.note(job, note)
  -- A read has passed a job in doubt, and may have seen its work.
  if not note.entry and Lock.is_anothers(job, note.id) then
    return
  end
  local vm = job.target .. ':' .. note.uid
  local at, how, fields = last_seen(vm)
  local found = note.found or not note.entry and note.left
  local outside = found and found ~= fields and is_comparable(job, at, how) and differences(fields, found)
  if outside then
    append(vm, outside, note.bounds)
  end
  if note.entry then
    append(vm, note.entry, note.bounds)
  elseif found == fields and is_comparable(job, at, how) then
    return
  end
  on('SET', 'last-seen:' .. vm, string.format('%d %s %s', now, note.how, note.left or found or fields or '{}'),
    'PX', note.bounds.age)
  for _, spelling in ipairs({ note.id, note.name }) do
    on('SET', 'holder:' .. job.target .. ':' .. spelling, note.uid, 'PX', note.bounds.age)
  end
end

-- Nobody has read the VM since, so this is all that is known.
function History.note_abandoned(job, action, bounds)
  local vm = job.found and job.found.uid and job.target .. ':' .. job.found.uid
  if vm and bounds then
    local fields = select(3, last_seen(vm)) or '{}'
    local entry = { key = name_of(job.key), owner = owner_of(job.key), client = job.client, action = action }
    entry.status = 'in_doubt'
    append(vm, cjson.encode(entry), bounds)
    on('SET', 'last-seen:' .. vm, string.format('%d unknown %s', now, fields), 'PX', bounds.age)
  end
end

-- The latest `limit` entries, oldest first.
function History.read(target, uid, limit)
  local _, how, fields = last_seen(target .. ':' .. uid)
  return { uid = uid, how = how, fields = fields }, on('LRANGE', 'history:' .. target .. ':' .. uid, -limit, -1)
end

return History
