-- A worker says how it is set up and which of its targets it can use, and learns the same of the others. It says
-- all of that each time, so whatever Redis forgets is soon back.
--
-- A worker that can use a target, or has yet to find out, is in `reach:<target>`. One that cannot has a field
-- `out:<worker>` in the target itself, where a claim sees it. The target is down when there are only such workers.

-- Dead workers are forgotten after this even if no worker stays long enough to settle.
local LONGEST_ABSENCE = 3600000
local MOST_REMEMBERED = 256

local function set_reach(target, worker, reach, reason)
  local key, field = 'reach:' .. target.name, 'out:' .. worker
  if on('HGET', key, worker) ~= (reach or false) then
    if reach then
      on('HSET', key, worker, reach)
    else
      on('HDEL', key, worker)
    end
  end
  if target[field] ~= reason then
    Target.set(target, field, reason)
  end
end

local function judge(target)
  local reaches, is_undecided = on('HGETALL', 'reach:' .. target.name), false
  for i = 2, #reaches, 2 do
    if reaches[i] == 'serving' then
      if target.down then
        Target.set(target, 'down', nil)
        Outbox.push({ target = { target = target.name, up = true } })
        Target.wake_workers(target.name)
      end
      return
    end
    is_undecided = true
  end
  local out = Target.workers_out(target)[1]
  if out and not is_undecided and target.down ~= out.reason then
    if not target.down then
      Outbox.push({ target = { target = target.name, up = false, reason = out.reason } })
    end
    Target.set(target, 'down', out.reason)
  end
end

local function withdraw(workers, target)
  for _, worker in ipairs(workers) do
    set_reach(target, worker, nil, nil)
    Spread.stop_awaiting(target, worker)
  end
  judge(target)
end

local function forget(workers)
  for _, worker in ipairs(workers) do
    on('ZREM', 'workers', worker)
    on('HDEL', 'profiles', worker)
    on('HDEL', 'capacities', worker)
  end
  for _, name in ipairs(workers[1] and on('SMEMBERS', 'targets') or {}) do
    withdraw(workers, Target.load(name))
  end
end

-- A reload may have taken targets from the worker.
local function withdraw_from_unreported()
  local is_reported = {}
  for _, report in ipairs(args.targets) do
    is_reported[report.name] = true
  end
  for _, name in ipairs(on('SMEMBERS', 'targets')) do
    if not is_reported[name] then
      withdraw({ args.worker }, Target.load(name))
    end
  end
end

-- `ours` and then the rest of `known`, whether the two share anything, and whether `ours` adds anything.
local function merge(ours, known)
  local merged, is_ours, shared = {}, {}, 0
  for i, item in ipairs(ours or {}) do
    merged[i], is_ours[item] = item, true
  end
  for _, item in ipairs(known or {}) do
    if is_ours[item] then
      shared = shared + 1
    elseif #merged < MOST_REMEMBERED then
      table.insert(merged, item)
    end
  end
  return unless_empty(merged), shared > 0, shared < #(ours or {})
end

local function stranger_to(record)
  return string.format('this is another installation than the one at %s, for which the jobs are meant; '
    .. 'to move the target, set `replaces = "%s"`', (record.addresses or {})[1] or 'an unknown address', record.name)
end

-- The first installation that a worker finds is the target's, until one is told to replace it. Returns the record
-- of it, and why this worker's is another.
local function compare(target, report, record)
  local ours = report.installation
  if record then
    local ids, shares_id, adds_id = merge(ours.ids, record.ids)
    local addresses, shares_address, adds_address = merge(ours.addresses, record.addresses)
    -- One address may lead to two installations, as `localhost` does.
    local is_same = shares_id or shares_address and not (ours.ids and record.ids)
    if is_same and report.driver == record.driver then
      local grown = { name = record.name, driver = record.driver, ids = ids, addresses = addresses }
      return (adds_id or adds_address) and grown or record
    elseif report.replaces ~= record.name then
      return record, stranger_to(record)
    end
  end
  -- Named anew each time, so that a `replaces` which was left behind can never act again.
  local name = redis.sha1hex(string.format('%d %s %s', now, args.worker, record and record.name or '')):sub(1, 8)
  record = { name = name, driver = report.driver, ids = ours.ids, addresses = ours.addresses }
  local reaches = on('HGETALL', 'reach:' .. target.name)
  for i = 1, #reaches, 2 do
    if reaches[i + 1] == 'serving' then
      set_reach(target, reaches[i], nil, stranger_to(record))
    end
  end
  return record
end

local function take(report)
  local target, stored = Target.load(report.name), on('HGET', 'installations', report.name)
  -- After a loss the workers bring the record back, or the first to come would make it.
  local text, reason = stored or report.record, report.failure
  if report.installation then
    local known = text and cjson.decode(text)
    local record
    record, reason = compare(target, report, known)
    text = record == known and text or cjson.encode(record)
  end
  if text and text ~= stored then
    on('HSET', 'installations', report.name, text)
  end
  set_reach(target, args.worker, not reason and (report.installation and 'serving' or 'undecided') or nil, reason)
  judge(target)
  return { out = reason, up = not target.down, record = text, digest = target.settings.digest }
end

-- One worker for each profile that is not ours, and a live one if there is any.
local function peers()
  local found, seen = {}, { [args.profile] = true }
  local workers = on('ZREVRANGE', 'workers', 0, -1, 'WITHSCORES')
  for i = 1, #workers, 2 do
    local profile = on('HGET', 'profiles', workers[i])
    if profile and not seen[profile] then
      seen[profile] = true
      table.insert(found, { worker = workers[i], profile = profile, is_live = tonumber(workers[i + 1]) > now })
    end
  end
  return unless_empty(found)
end

local function holds()
  for _, text in ipairs(on('ZRANGEBYSCORE', 'holds', '-inf', now)) do
    on('ZREM', 'holds', text)
  end
  for _, hold in ipairs(args.holds) do
    on('ZADD', 'holds', 'GT', now + hold.length, hold.text)
  end
  return unless_empty(on('ZRANGE', 'holds', 0, -1))
end

return Script.run(function()
  if args.leaving then
    forget({ args.leaving })
    return true
  end
  on('ZADD', 'workers', now + args.lease, args.worker)
  if on('HGET', 'profiles', args.worker) ~= args.profile then
    on('HSET', 'profiles', args.worker, args.profile)
    on('HSET', 'capacities', args.worker, args.capacity)
    withdraw_from_unreported()
  end
  -- When Redis has been away, every worker looks dead to the first that is back.
  forget(on('ZRANGEBYSCORE', 'workers', '-inf', args.is_settled and now or now - LONGEST_ABSENCE))
  local targets = {}
  for i, report in ipairs(args.targets) do
    targets[i] = take(report)
  end
  return { targets = unless_empty(targets), peers = peers(), holds = holds() }
end)
