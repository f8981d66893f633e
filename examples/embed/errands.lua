-- A script for any host: it waits for a timer, a file and a child process, all at once.
local fs = require "moonloop.fs"
local ml = require "moonloop"
local process = require "moonloop.process"

local results = ml.gather {
  function()
    return ml.sleep(0.05, "a timer")
  end,
  function()
    return assert(fs.stat(".")) and "a file job"
  end,
  function()
    return assert(process.run { "printf", "a child" }).stdout
  end,
}
print("waited for " .. table.concat(results, ", "))
