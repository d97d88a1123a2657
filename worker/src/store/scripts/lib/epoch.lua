-- An epoch is a stretch of Redis's history in which nothing can have been lost. Another begins when the server
-- restarts or fails over, and when a loss is noticed. A mark is a moment in that history: an epoch, and a number of
-- the sequence. The marker remembers where each earlier epoch ended, so any mark shows whether its writes are here.
--
-- The key holds `format <number> <JSON>`. Format 1 was the JSON alone, and each of its scripts decodes the
-- marker before it does anything else. So the words in front make them all fail, with nothing written.

local Epoch = {}

local EPOCHS_KEPT = 8

local stored = on('GET', 'epoch')
if stored then
  local format, json = stored:match('^format (%d+) (.*)')
  Epoch.format = tonumber(format) or 1
  Epoch.marker = Epoch.format <= FORMAT and cjson.decode(json or stored) or nil
end

function Epoch.save()
  on('SET', 'epoch', string.format('format %d %s', FORMAT, cjson.encode(Epoch.marker)))
end

function Epoch.mark(number)
  return { epoch = Epoch.marker.id, number = number or latest_in_sequence() }
end

-- Whether Redis has all that was written up to `mark`, or has recovered from losing it.
function Epoch.has(mark)
  local marker = Epoch.marker
  local last = mark.epoch == marker.id and latest_in_sequence() or -1
  for _, past in ipairs(marker.past or {}) do
    last = past.epoch == mark.epoch and past.number or last
  end
  return mark.number <= math.max(last, marker.accounted or -1)
end

-- Redis takes a new replication id whenever it starts or is promoted.
function Epoch.server()
  return redis.call('INFO', 'replication'):match('master_replid:(%x+)') or ''
end

local function begin()
  local marker = Epoch.marker
  marker.past = marker.past or {}
  table.insert(marker.past, Epoch.mark())
  if #marker.past > EPOCHS_KEPT then
    marker.accounted = math.max(marker.accounted or -1, table.remove(marker.past, 1).number)
  end
  marker.server, marker.unchecked = Epoch.server(), true
  marker.id = redis.sha1hex(string.format('%s %s %d', marker.id, marker.server, now)):sub(1, 32)
  Epoch.save()
end

-- Stops everything until recover.lua has brought back what the broker has.
function Epoch.note_loss()
  if not Epoch.marker.recovery then
    Epoch.marker.loss = { noticed = now, restored = 0, in_doubt = 0 }
    Epoch.marker.recovery = { phase = 'reading', known_until = latest_in_sequence() }
    begin()
  end
end

local function format_obstacle()
  if Epoch.format and Epoch.format > FORMAT then
    return 'later_format', 'a later release has migrated the data'
  elseif Epoch.format and (Epoch.format < FORMAT or Epoch.marker.migration) then
    return 'earlier_format', 'the data has yet to be migrated'
  elseif not Epoch.marker then
    return 'no_epoch', 'Redis has lost its data'
  end
end

-- Looks for signs of a loss: the furthest mark that the worker has seen, and a change of server.
function Epoch.watch()
  if format_obstacle() then
    return
  elseif worker_mark and not Epoch.has(worker_mark) then
    Epoch.note_loss()
  end
  local marker, server = Epoch.marker, Epoch.server()
  if not marker.server then
    marker.server = server
    Epoch.save()
  elseif marker.server ~= server then
    begin()
  end
end

-- Why this worker cannot use the data, as an error's code and text.
function Epoch.obstacle()
  if format_obstacle() then
    return format_obstacle()
  elseif args.epoch and args.epoch ~= Epoch.marker.id then
    return 'no_epoch', 'another epoch has begun'
  elseif Epoch.marker.unchecked then
    return 'unchecked', 'the data has yet to be checked against the broker'
  end
end

-- Every worker listens on the channel of its own format for as long as it is connected.
function Epoch.wake_channel(format)
  return prefix .. (format == 1 and 'wake' or 'wake:' .. format)
end

return Epoch
