-- The task row on ../bare_task.c.
local program = require "program"

require("moonloop").run(function() end) -- for the same pace of the collector

program.main {
  task = function(count)
    program.spawn_and_await(count, require "bare_task")
  end,
}
