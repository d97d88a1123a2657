-- The epoch marker says which life of Redis this is, and in which format its data is stored. It is written
-- once; if it is missing, Redis has forgotten everything.
--
-- The key holds `format <number> <JSON>`. Format 1 was the JSON alone, and each of its scripts decodes the
-- marker before it does anything else. So the words in front make them all fail, with nothing written.

local Epoch = {}

local stored = on('GET', 'epoch')
if stored then
  local format, json = stored:match('^format (%d+) (.*)')
  Epoch.format = tonumber(format) or 1
  Epoch.marker = Epoch.format <= FORMAT and cjson.decode(json or stored) or nil
end

function Epoch.save()
  on('SET', 'epoch', string.format('format %d %s', FORMAT, cjson.encode(Epoch.marker)))
end

-- Why this worker cannot use the data, as an error's code and text.
function Epoch.obstacle()
  if Epoch.format and Epoch.format > FORMAT then
    return 'later_format', 'a later release has migrated the data'
  elseif Epoch.format and (Epoch.format < FORMAT or Epoch.marker.migration) then
    return 'earlier_format', 'the data has yet to be migrated'
  elseif not Epoch.marker or (args.epoch and args.epoch ~= Epoch.marker.id) then
    return 'no_epoch', 'Redis has lost its data'
  end
end

-- Every worker listens on the channel of its own format for as long as it is connected.
function Epoch.wake_channel(format)
  return prefix .. (format == 1 and 'wake' or 'wake:' .. format)
end

return Epoch
