-- tail -f: prints the last lines of a file, then whatever is added to it. It carries on when the
-- file is truncated, or rotated away and made anew.
--
--   moonloop examples/tail_follow.lua FILE [LINES]
local fs = require "moonloop.fs"
local ml = require "moonloop"
local stdio = require "moonloop.stdio"

local BLOCK = 64 * 1024

local path, line_count = arg[1], math.tointeger(tonumber(arg[2] or 10))
if not path or not line_count or line_count < 0 then
  io.stderr:write("usage: tail_follow.lua FILE [LINES]\n")
  os.exit(2)
end

--- Where the last `count` lines start. Reads backwards, so the file's size does not matter.
local function start_of_last_lines(file, count)
  local size = assert(file:seek("end"))
  if count == 0 then return size end
  local stop = size - 1 -- a newline at the very end starts no line
  while stop > 0 do
    local start = assert(file:seek("set", math.max(0, stop - BLOCK)))
    for distance in assert(file:read_exactly(stop - start)):reverse():gmatch("()\n") do
      count = count - 1
      if count == 0 then return stop - distance + 1 end
    end
    stop = start
  end
  return 0
end

local function print_the_rest(file)
  local position = assert(file:seek())
  local was_truncated = assert(file:seek("end")) < position
  assert(file:seek("set", was_truncated and 0 or position))
  for chunk in file:chunks() do
    assert(stdio.stdout:write(chunk))
  end
end

--- Prints what is added to the open file, until another may have taken its name.
local function follow(watch, file)
  print_the_rest(file)
  for change in watch:events() do
    print_the_rest(file)
    if change.kind ~= "modified" then return true end
  end
end

ml.run(function()
  -- The watch comes first, so that nothing written meanwhile goes unnoticed.
  local watch <close> = assert(fs.watch(path))
  local file = assert(fs.open(path))
  assert(file:seek("set", start_of_last_lines(file, line_count)))
  local inode = assert(fs.stat(path)).ino
  while follow(watch, file) do
    local info = fs.stat(path)
    local successor = info and info.ino ~= inode and fs.open(path)
    if successor then
      file:close()
      file, inode = successor, info.ino
    end
  end
  file:close()
end)
