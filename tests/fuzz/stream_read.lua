-- Sends an input through a socket in pieces, and compares each read with that of a Lua file.
-- The first bytes of the input choose the reads and the sizes of the pieces.
local fs = require "moonloop.fs"
local ml = require "moonloop"
local net = require "moonloop.net"

local PLAN_SIZE = 8

local folder = ml.run(fs.temp_dir)
local path = folder.path .. "/socket"
local listener = assert(ml.run(net.listen_unix, path))
local cleanup = setmetatable({}, {
  __gc = function()
    listener:close()
    os.remove(folder.path)
  end,
})

local function send(stream, data, sizes)
  local at, turn = 1, 0
  while at <= #data do
    local size = sizes:byte(turn % #sizes + 1) % 32 + 1 + turn // 16 * 256
    assert(stream:write(data:sub(at, at + size - 1)))
    at, turn = at + size, turn + 1
    ml.sleep(0)
  end
  assert(stream:shutdown())
end

-- Each check reads once from both, and returns what the stream gave and what it should have.

local function same_format(format)
  return function(stream, file, count)
    return stream:read(format or count), (file:read(format or count))
  end
end

--- Where the stream must fail and consume nothing.
local function expect_end(file, start, result, _, code)
  file:seek("set", start)
  return result or code, "EOF"
end

local function check_some(stream, file, count)
  local piece = stream:read_some(count + 1)
  assert(not piece or (#piece > 0 and #piece <= count + 1), "a piece has the wrong size")
  return piece, (file:read(piece and #piece or 1))
end

local function check_exactly(stream, file, count)
  local start, expected = file:seek(), file:read(count) or ""
  if #expected < count then return expect_end(file, start, stream:read_exactly(count)) end
  return stream:read_exactly(count), expected
end

local function check_until(stream, file, count, data)
  local separator = data:sub(count + 1, count + 1 + count % 4)
  if separator == "" then separator = "\r\n" end
  local start = file:seek()
  local first, last = data:find(separator, start + 1, true)
  if not first then return expect_end(file, start, stream:read_until(separator)) end
  file:seek("set", last)
  return stream:read_until(separator), data:sub(start + 1, first - 1)
end

local CHECKS =
  { same_format("l"), same_format("L"), same_format(), check_some, check_exactly, check_until }

local function compare(reads, sizes, data)
  local file <close> = assert(io.tmpfile())
  assert(file:write(data)):seek("set")
  local far = assert(net.connect_unix(path))
  local near = assert(listener:accept())
  local sender = ml.create_task(send, far, data, sizes)
  for turn = 0, 3 * #reads do
    local choice = reads:byte(turn % #reads + 1)
    local actual, expected = CHECKS[choice % #CHECKS + 1](near, file, choice // #CHECKS, data)
    if actual ~= expected then error(("read %d gave %q, not %q"):format(turn, actual, expected)) end
  end
  assert(near:read("a") == file:read("a"), "the rest differs")
  sender:await()
  near:abort()
  far:abort()
end

return function(input)
  local _ = cleanup
  if #input <= 2 * PLAN_SIZE then return end
  local times, reads, sizes, start = (("Bc%dc%d"):format(PLAN_SIZE, PLAN_SIZE)):unpack(input)
  -- Now and then, more than one system call takes.
  ml.run(compare, reads, sizes, input:sub(start):rep(times == 255 and 200 or 1))
end
