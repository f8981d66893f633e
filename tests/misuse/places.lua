-- Where the sweep calls from. Each is given a function that never raises, and runs in a task.
local ml = require "moonloop"
local passing = require "moonloop.coroutine"
local support = require "support"

local coroutine = coroutine -- luasocket.install replaces the global
local loop = ml.get_loop()

local places = {}

function places.task(call)
  call()
end

places["cancelled task"] = function(call)
  ml.current_task():cancel()
  call()
end

function places.callback(call)
  loop:call_soon(call)
  ml.sleep(0)
end

function places.__gc(call)
  setmetatable({}, { __gc = call })
  collectgarbage()
end

function places.__close(call)
  pcall(function()
    local _ <close> = support.on_close(call)
    error("unwinding")
  end)
end

places["forced __close"] = function(call)
  local thread = coroutine.create(function()
    local _ <close> = support.on_close(call)
    coroutine.yield()
  end)
  coroutine.resume(thread)
  coroutine.close(thread)
end

places["plain coroutine"] = function(call)
  coroutine.wrap(call)()
end

places["moonloop coroutine"] = function(call)
  passing.wrap(call)()
end

places["C function"] = function(call)
  string.gsub("x", "x", call)
end

places["exception handler"] = function(call)
  support.reports(function()
    loop:set_exception_handler(call)
    loop:call_soon(error, "for the handler")
    ml.sleep(0)
  end)
end

return places
