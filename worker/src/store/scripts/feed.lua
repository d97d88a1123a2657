-- Reads a page of a client's feed, or adds rejections to feeds. The texts are the page's entries, or those events.

local MOST_ENTRIES, LARGEST_PAGE = 200, 2 ^ 20

local verbs = {}

function verbs.reject()
  for i, sender in ipairs(args.senders) do
    Feed.add_rejection(sender.client, sender.owner, given_text(i))
  end
  return true
end

-- A recovery does not bring back every result, so no cursor outlasts one.
local function generation()
  return Epoch.marker.loss and Epoch.marker.loss.noticed or 0
end

-- A cursor is also a mark, since its client may be the only witness of what it has read.
local function why_expired(cursor)
  if cursor.generation ~= generation() or not Epoch.has(cursor) then
    return 'lost'
  end
  return cursor.number < Feed.number('retired', args.client) and 'retired'
end

local function result_text(member)
  return member:sub(1, 1) == '\n' and member:sub(2) or cjson.encode(Outbox.replay(Job.load(member)))
end

function verbs.read()
  local expired = args.cursor and why_expired(args.cursor)
  if expired then
    return { expired = expired }
  end
  local after, most = args.cursor and args.cursor.number or 0, math.min(args.limit, MOST_ENTRIES)
  local function next_of(set)
    local feed = set .. scoped(args.owner, args.client)
    return on('ZRANGEBYSCORE', feed, '(' .. after, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  end
  local has_lost = args.cursor ~= nil and Feed.number('dropped', args.client) > after
  local result, rejection, entries, bytes = next_of('feed:'), next_of('rejections:'), {}, 0
  while (result[1] or rejection[1]) and #entries < most and bytes < LARGEST_PAGE do
    local entry
    after = earliest(tonumber(result[2]), tonumber(rejection[2]))
    if after == tonumber(result[2]) then
      entry, result = '{"notice":' .. result_text(result[1]) .. '}', next_of('feed:')
    else
      entry, rejection = '{"event":' .. rejection[1]:match('\n(.*)') .. '}', next_of('rejections:')
    end
    entries[#entries + 1], bytes = entry, bytes + Memory.footprint(entry)
  end
  local cursor = Epoch.mark((result[1] or rejection[1]) and after or nil)
  cursor.generation = generation()
  return { page = { next = cursor, lost_rejections = has_lost } }, entries
end

return Script.run(verbs[args.verb])
