-- Callbacks, tasks and timers run only once the main task awaits, in the order they became ready.
local ml = require "moonloop"

ml.run(function()
  local loop, events = ml.get_running_loop(), {}
  local function note(event)
    events[#events + 1] = event
  end

  loop:call_soon(note, "call_soon")
  loop:call_later(0.01, note, "call_later")
  local future = loop:create_future()
  loop:call_later(0.02, future.set_result, future, "future value")
  ml.create_task(note, "child task")
  note("main before await")

  print(future:await())
  print(table.concat(events, ", "))
end)
