-- A chat server. A client's first line is its name, and each later one goes to everybody else.
-- A client that stops reading is dropped, so it can neither hold up the room nor fill memory.
--
--   moonloop examples/chat_server.lua [PORT [HOST]]
--   socat - TCP:127.0.0.1:7000
local ml = require "moonloop"
local net = require "moonloop.net"

local LONGEST_LINE = 4096
local MOST_LINES_BEHIND = 1000

local members = {}

--- Never waits, so one member cannot delay another.
local function broadcast(line, speaker)
  for member in pairs(members) do
    if member ~= speaker and not member.outbox:put_nowait(line) then
      members[member] = nil
      member.was_dropped = true
      member.stream:abort() -- wakes both of its tasks
    end
  end
end

local function deliver(member)
  for line in member.outbox:items() do
    if not member.stream:write(line, "\n") then return member.stream:abort() end
  end
end

local function read_line(stream)
  local line = stream:read() -- nil at the end, on a failure, and for a line that is too long
  return line and line:gsub("\r$", "")
end

local function chat(stream)
  stream:set_limit(LONGEST_LINE)
  local name = read_line(stream)
  if not name then return end
  local member = { stream = stream, outbox = ml.Queue(MOST_LINES_BEHIND) }
  members[member] = true
  local _ <close> = ml.defer(function()
    members[member] = nil
    broadcast(("* %s %s"):format(name, member.was_dropped and "was dropped" or "left"))
  end)
  broadcast(("* %s joined"):format(name))
  ml.task_group(function(group)
    group:create_task(deliver, member)
    for line in read_line, stream do
      broadcast(name .. ": " .. line, member)
      ml.sleep(0) -- lets the others' lines leave, however many of these have come at once
    end
    group:cancel()
  end)
end

local port, host = math.tointeger(arg[1] or 7000), arg[2] or "127.0.0.1"
if not port then
  io.stderr:write("usage: chat_server.lua [PORT [HOST]]\n")
  os.exit(2)
end

ml.run(function()
  local listener <close> = assert(net.listen(host, port, { keepalive = true }))
  print("listening on port " .. listener:address().port)
  io.stdout:flush()
  assert(listener:serve(chat))
end)
