-- A descriptor that moonloop did not open, as an event source: here the pipes of io.popen.
local ml = require "moonloop"

local function start(command)
  local pipe = assert(io.popen(command))
  -- The loop sees only the descriptor, so no input may hide in the file's own buffer.
  pipe:setvbuf("no")
  return pipe
end

local function with_a_callback()
  local loop, ended = ml.get_running_loop(), ml.Future()
  local pipe <close> = start("for n in 1 2 3; do sleep 0.05; echo reading $n; done")
  loop:add_reader(pipe, function()
    local line = pipe:read("l")
    if line then
      print("callback: " .. line)
    else
      loop:remove_reader(pipe)
      ended:set_result()
    end
  end)
  ended:await()
end

local function with_an_await()
  local pipe <close> = start("sleep 0.05; echo last reading")
  ml.create_task(print, "another task runs meanwhile")
  ml.wait_readable(pipe)
  print("await: " .. pipe:read("l"))
end

ml.run(function()
  with_a_callback()
  with_an_await()
end)
