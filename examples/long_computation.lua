-- Usage: long_computation.lua [SECONDS]
-- Nothing interrupts a task between awaits, so a computation holds up every timer. Awaiting
-- sleep(0) now and then lets the rest of the program run.
local ml = require "moonloop"

local seconds = tonumber(arg[1]) or 2

local function compute(between_slices)
  local finish, sum = ml.time() + seconds, 0
  repeat
    for i = 1, 10000 do
      sum = sum + math.sqrt(i)
    end
    between_slices()
  until ml.time() >= finish
  return sum
end

local function race_a_timer(title, between_slices)
  print(title)
  local started, fired = ml.time(), ml.Future()
  ml.get_running_loop():call_later(0.01, function()
    print(("  the 10 ms timer fired after %.0f ms"):format((ml.time() - started) * 1000))
    fired:set_result()
  end)
  compute(between_slices)
  print("  the computation ended")
  fired:await()
end

ml.run(race_a_timer, "without awaiting:", function() end)
ml.run(race_a_timer, "with sleep(0):", function()
  ml.sleep(0)
end)
